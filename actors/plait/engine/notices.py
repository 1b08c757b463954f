"""What the body of `on_wait` is given: the question, and the way to link to it."""

import asyncio

from plait.engine.bridge import bridged
from plait.graph.context import Context, lend_linker
from plait.machine.snapshot import noticed_wait
from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidValue
from plait.protocol.names import check_name
from plait.store.links import check_signer, link_to
from plait.store.store import Store
from plait.store.tokens import Tokens


def tell_of_wait(ctx: Context, store: Store) -> None:
    """The question has travelled as the item of the step's view."""
    wait, loop = noticed_wait(ctx.item), asyncio.get_running_loop()

    async def link(signer: str, base_url: str, expires_in: Duration) -> str:
        if not isinstance(base_url, str):
            raise InvalidValue(f"base_url must be text; got {base_url!r:.60}.")
        token = await Tokens(store.database).named(check_name(signer, "A token's name"))
        if token is None:
            raise InvalidValue(
                "ctx.link takes the name of a token in force. `plait token ls` lists them."
            )
        check_signer(token, lasts := seconds(expires_in, "expires_in"))
        return base_url.rstrip("/") + (await link_to(store, token, ctx.run_id, wait, lasts))[0]

    ctx.wait, ctx.item = wait, None
    lend_linker(ctx, lambda *arguments: bridged(link(*arguments), loop))
