"""How often one round of the test for conditional writes shows a server's fault.

Run `python -m tests.benchmarks.races WEED`, where WEED is the program of SeaweedFS 4.09. Put
`taskset -c 0` in front to give the server and the client one core between them. `--busy` adds
processes that only use up the processor, `--nice` lowers the client's priority, and `--proxy`
puts a proxy in between that takes in each whole request first.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from awkzarr._core.storage import conditional_writes, event_loop
from awkzarr._core.storage.location import locate
from tests.support import programs
from tests.support.servers import S3_CLIENTS, Server, forwarding_to, on_s3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weed")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--busy", type=int, default=0)
    parser.add_argument("--nice", type=int, default=0)
    parser.add_argument("--proxy", action="store_true")
    arguments = parser.parse_args()
    count = arguments.rounds
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(programs.seaweedfs(os.path.abspath(arguments.weed), folder))
        bucket = programs.new_bucket(url)
        for _ in range(arguments.busy):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        # Threads inherit this, and the server has started already.
        os.nice(arguments.nice)
        if arguments.proxy:
            url = stack.enter_context(Server(forwarding_to(url)).running()).url
        for name in S3_CLIENTS:
            store = locate(**on_s3(name, url, bucket)).store
            one_round = partial(conditional_writes.run_rounds, store, 1)
            rounds = (event_loop.wait(one_round) for _ in range(count))
            shown = sum(one is conditional_writes.Verdict.NOT_ATOMIC for one in rounds)
            print(f"{name:20} {shown} of {count}", flush=True)


if __name__ == "__main__":
    main()
