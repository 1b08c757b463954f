"""PostgreSQL's defaults can change on a reload, under open connections."""

import asyncpg

from plait import END, START, Graph
from plait.client.session import session_of
from tests.support.backends import Backend
from tests.support.connections import sql
from tests.support.graphs import PATIENCE, State, serve
from tests.support.waiting import until

# The triggers note the settings under which each write is made. A bare write is one without our
# BEGIN, which turns off enable_seqscan. It turns off jit too, but asyncpg may leave that off.
SPY = """
CREATE TABLE seen (what text, sync text, isolation text, bare boolean);
CREATE PROCEDURE note(what text) LANGUAGE sql AS $$
    INSERT INTO public.seen VALUES (
        what, current_setting('synchronous_commit'), current_setting('transaction_isolation'),
        current_setting('enable_seqscan') = 'on'
    ) $$;
CREATE FUNCTION on_row() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN CALL public.note(TG_TABLE_NAME::text); RETURN NULL; END $$;
CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$
    BEGIN CALL public.note(TG_TAG); END $$;
CREATE EVENT TRIGGER spy ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'GRANT')
    EXECUTE FUNCTION on_ddl();
CREATE USER app
"""
AT_COMMIT = """CREATE CONSTRAINT TRIGGER spy AFTER INSERT OR UPDATE ON plait_spied.{}
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_row()"""


async def reload(url, **settings):
    for name, value in settings.items():
        await sql(url, f"ALTER SYSTEM SET {name} = '{value}'")
    await sql(url, "SELECT pg_reload_conf()")

    async def applied():
        return all([await sql(url, f"SHOW {k}") == [(v,)] for k, v in settings.items()])

    await until(applied)


async def writes_follow_reloads(direct, log):
    graph = Graph("spied", State)

    @graph.tool(transactional=True)
    async def careless(state, ctx):
        await ctx.db.execute("SET LOCAL synchronous_commit = off")

    graph.chain(START, *(graph.tool(lambda: None, name=name) for name in "abc"), careless, END)

    async def seen(columns):
        return set(await sql(direct, f"SELECT {columns} FROM seen"))

    connection = await asyncpg.connect(direct)
    await connection.execute(SPY)
    await connection.close()
    await reload(direct, synchronous_commit="off")
    async with serve(Backend("", log, None, "spied"), graph) as runtime:
        await session_of(runtime).store.database.grant("app")
        assert await seen("what, sync") == {("CREATE TABLE", "on"), ("GRANT", "on")}
    for table in ("events", "workers"):
        await sql(direct, AT_COMMIT.format(table))

    await reload(direct, synchronous_commit="on")
    async with serve(Backend("", log, None, "spied"), graph) as runtime:
        for level, isolation, expected in [
            ("off", "read committed", "on"),
            ("remote_apply", "read committed", "remote_apply"),
            ("off", "repeatable read", "on"),
            ("off", "read committed", "on"),
        ]:
            await reload(direct, synchronous_commit=level, default_transaction_isolation=isolation)
            await runtime._engine.lease.renew(session_of(runtime).store.database)
            await sql(direct, "TRUNCATE seen")
            await runtime._engine.lease.renew(session_of(runtime).store.database)
            for _ in range(3):
                await (await runtime.start(graph)).result(PATIENCE)
            assert await seen("sync, isolation") == {(expected, "read committed")}
            assert await seen("what") == {("events",), ("workers",)}
            assert ((True,) in await seen("bare")) == (isolation == "read committed")


async def test_every_write_is_synced_and_read_committed_whatever_the_defaults(own_postgres):
    await writes_follow_reloads(own_postgres.url, own_postgres.url)
