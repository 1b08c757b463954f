"""A transactional tool whose worker kills itself at the moment that DIE names."""

import os
import signal

from pydantic import BaseModel

from plait import END, START, Context, Graph
from plait.store.postgres.session import PostgresSession
from plait.store.sqlite.session import SqliteSession


class State(BaseModel):
    count: int = 0


def die_if(moment: str) -> None:
    if os.environ.get("DIE") == moment:
        os.kill(os.getpid(), signal.SIGKILL)


def deadly(commit):
    async def wrapped(session):
        die_if("before the commit")
        await commit(session)
        die_if("after the commit")

    return wrapped


for kind in (PostgresSession, SqliteSession):
    kind.commit = deadly(kind.commit)

graph = Graph("entries", State)


@graph.tool(transactional=True)
def enter(state: State, ctx: Context):
    ctx.db.execute(os.environ["INSERT"], ctx.run_id)
    die_if("in the body")
    return {"count": 1}


graph.chain(START, enter, END)
