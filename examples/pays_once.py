"""Kill one LangGraph agent in mid-payment, twice. The model is a fake; the bank is a file.

    python examples/pays_once.py

On its own SQLite checkpointer it pays again when it is resumed. Adopted, it does not.
"""

import asyncio
import multiprocessing
import os
import tempfile
import threading
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver

from plait import Runtime
from plait.adapters import adopt

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

REQUEST = {"messages": [{"role": "user", "content": "Refund 120 for order 7."}]}


class FakeModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "fake"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options) -> ChatResult:
        if messages[-1].type == "tool":
            reply = AIMessage(f"Refunded, with {messages[-1].text}.")
        else:
            reply = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 120}, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Bank:
    """With `paid`, it sets that event once the money has gone, and never replies."""

    def __init__(self, folder: Path, paid=None) -> None:
        self.folder, self._paid = folder, paid

    def pay(self, amount: int) -> str:
        """Pay a customer."""
        with (self.folder / "ledger").open("a") as ledger:
            ledger.write(f"{amount}\n")
        if self._paid:
            self._paid.set()
            threading.Event().wait()
        return f"receipt {self.payments()}"

    def payments(self) -> int:
        return len((self.folder / "ledger").read_text().splitlines())


def agent_of(bank: Bank, checkpointer=None):
    return create_agent(FakeModel(), [bank.pay], checkpointer=checkpointer)


def on_its_checkpointer(bank: Bank, input: dict | None = REQUEST) -> str:
    with SqliteSaver.from_conn_string(str(bank.folder / "checkpoints.db")) as saver:
        thread = {"configurable": {"thread_id": "order-7"}}
        # "sync" is the safest that LangGraph offers.
        return agent_of(bank, saver).invoke(input, thread, durability="sync")["messages"][-1].text


def adopted(bank: Bank) -> str:
    graph, log = adopt(agent_of(bank)), f"sqlite:///{bank.folder / 'plait.db'}"

    async def main() -> str:
        async with Runtime(graph, log=log, broker="memory://", lease=1) as runtime:
            run = await runtime.start(graph, {"input": REQUEST}, id="order-7")
            for doubt in (await run.settled()).doubts:
                print(f"  In doubt: {doubt.name} {doubt.arguments}. The ledger shows it was paid.")
                await run.resolve(doubt.id, happened=True, result=f"receipt {bank.payments()}")
            return (await run.result()).answer

    return asyncio.run(main())


def killed_in_mid_payment(way, folder: Path) -> Bank:
    folder.mkdir()
    paid = multiprocessing.Event()
    process = multiprocessing.Process(target=way, args=(Bank(folder, paid),))
    process.start()
    has_paid = paid.wait(60)
    process.kill()
    process.join()
    if not has_paid:
        raise SystemExit("The agent never got to the payment.")
    return Bank(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        first = killed_in_mid_payment(on_its_checkpointer, Path(folder, "first"))
        second = killed_in_mid_payment(adopted, Path(folder, "second"))

        print("On its own checkpointer, killed with SIGKILL and resumed:")
        print(" ", on_its_checkpointer(first, None), "Payments:", first.payments())
        print("Adopted, killed with SIGKILL and resumed:")
        print(" ", adopted(second), "Payments:", second.payments())
