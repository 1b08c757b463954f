"""The names of `plait`. Of its packages, only `admin`, `agents` and `testing` are public."""

from plait.client import Client, Run
from plait.client.bulk import BulkResult
from plait.client.sync import SyncClient, SyncRun
from plait.graph.context import Context
from plait.graph.graph import Graph
from plait.graph.outcomes import NOT_DONE, Fail, Retry
from plait.graph.reducers import Replace, add, append, local, merge, replace, sensitive
from plait.graph.retriever import Passage, Retriever
from plait.machine.snapshot import Doubt, RunInfo, Snapshot, Wait
from plait.protocol.errors import (
    AmbiguousWait,
    CallFailed,
    Conflict,
    InvalidGraph,
    InvalidSetting,
    InvalidValue,
    NotAllowed,
    NotWaiting,
    PlaitError,
    RunCancelled,
    RunFailed,
    StillRunning,
    Unavailable,
    UnknownFile,
    UnknownGraph,
    UnknownRun,
    UnreadableLog,
)
from plait.protocol.events import Event
from plait.protocol.files import File
from plait.protocol.names import END, START
from plait.retrieval.folder import FolderRetriever
from plait.runtime import Runtime, run
from plait.store.follower import Chunk

__all__ = [
    "END",
    "NOT_DONE",
    "START",
    "AmbiguousWait",
    "BulkResult",
    "CallFailed",
    "Chunk",
    "Client",
    "Conflict",
    "Context",
    "Doubt",
    "Event",
    "Fail",
    "File",
    "FolderRetriever",
    "Graph",
    "InvalidGraph",
    "InvalidSetting",
    "InvalidValue",
    "NotAllowed",
    "NotWaiting",
    "Passage",
    "PlaitError",
    "Replace",
    "Retriever",
    "Retry",
    "Run",
    "RunCancelled",
    "RunFailed",
    "RunInfo",
    "Runtime",
    "Snapshot",
    "StillRunning",
    "SyncClient",
    "SyncRun",
    "Unavailable",
    "UnknownFile",
    "UnknownGraph",
    "UnknownRun",
    "UnreadableLog",
    "Wait",
    "add",
    "append",
    "local",
    "merge",
    "replace",
    "run",
    "sensitive",
]
