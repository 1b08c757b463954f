"""How much memory a fold holds, which may be far less than its events took."""

import gc
import sys
from types import FunctionType, ModuleType
from typing import Final

from plait.machine.checkpoint import without_overwritten
from plait.machine.fold import Fold

_SHARED: Final = (type, FunctionType, ModuleType)  # through these, all of the process is in reach


def shed(fold: Fold) -> None:
    """Let go of the values that later patches have replaced. The fold means what it did."""
    for strand in fold.strands.values():
        strand.patch = without_overwritten(strand.patch)
        if strand.phase != "arrived":  # those share their parent's state until the join
            _ = strand.state.value


def weigh(fold: Fold) -> int:
    """In bytes. What its strands and its steps share is counted once."""
    seen: set[int] = set()
    level: list[object] = [fold]
    size = 0
    while level:
        found = {id(each): each for each in level if id(each) not in seen}
        seen.update(found)
        own = [each for each in found.values() if not isinstance(each, _SHARED)]
        size += sum(map(sys.getsizeof, own))
        level = gc.get_referents(*own)
        level += [key for each in own if type(each) is dict for key in each]  # gc skips text keys
    return size
