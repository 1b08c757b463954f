"""A booking that is written exactly once, in the log's own database, though its first try fails.

python examples/transactional.py
"""

from pydantic import BaseModel

import plait
from plait import END, START, Context, Graph


class Booking(BaseModel):
    guest: str
    rows: int = 0


graph = Graph("booking", Booking)


@graph.tool(transactional=True, backoff=0.1)
def book(state: Booking, ctx: Context):
    ctx.db.execute("CREATE TABLE IF NOT EXISTS example_bookings (reference text, guest text)")
    ctx.db.execute("INSERT INTO example_bookings VALUES ($1, $2)", ctx.key, state.guest)
    if ctx.attempt == 1:
        raise ConnectionError("something broke after the INSERT")
    rows = ctx.db.fetch("SELECT guest FROM example_bookings WHERE reference = $1", ctx.key)
    return {"rows": len(rows)}


graph.chain(START, book, END)

if __name__ == "__main__":
    booking = plait.run(graph, {"guest": "guest-1"})
    print(f"Two attempts left {booking.rows} row for {booking.guest}.")
