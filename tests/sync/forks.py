"""Forks while other threads are writing. Each child, and a child of each, goes on writing."""

import os
import sys
import threading
import warnings
from itertools import count

from plait import SyncClient, Unavailable

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
client, done = SyncClient(), threading.Event()
run = client.start("team/chat", id="first")
begun = run.follow()
next(begun)


def write(name):
    for number in count():
        client.start("team/chat", id=f"{name}-{number}")
        if done.is_set():
            return


def fork(name, depth):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    run.signal("mail", [name])
    if depth:
        fork(f"{name}'s child", depth - 1)
        run.signal("mail", [f"{name} again"])
        try:
            next(begun)
        except Unavailable as error:
            print(error)
    sys.exit()


threads = [threading.Thread(target=write, args=[name]) for name in "ab"]
for thread in threads:
    thread.start()
for name in "xyz":
    fork(name, 1)
done.set()
for thread in threads:
    thread.join()
run.signal("mail", ["parent"])
assert next(begun).seq == 2
