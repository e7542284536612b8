"""Plays schedules of concurrent code: one seed prints its story, and a range groups its violations by symptom."""

import argparse
import sys
import time
import traceback
from collections import defaultdict

from tests.simulation.concurrency.shrink import shrink, symptom
from tests.simulation.concurrency.world import scenario_of, simulate
from tests.simulation.world import simulating


def tell(seed, shrunk):
    scenario = scenario_of(seed)
    try:
        print(simulate(scenario).story())
    except AssertionError as error:
        failure = shrink(scenario, error)[1] if shrunk else error
        traceback.print_exception(failure.__cause__)
        print(failure)
        return 1
    return 0


def survey(seeds):
    failures, began = defaultdict(list), time.process_time()
    for seed in seeds:
        try:
            simulate(scenario_of(seed))
        except AssertionError as error:
            failures[symptom(error)].append(seed)
    for problem, failed in sorted(failures.items(), key=lambda item: -len(item[1])):
        print(f"{len(failed):5}  {problem}\n       seeds {' '.join(map(str, failed[:12]))}")
    each = 1000 * (time.process_time() - began) / len(seeds)
    print(f"{sum(map(len, failures.values()))} of {len(seeds)} schedules failed. Each took {each:.1f} ms of CPU.")
    return 1 if failures else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.concurrency", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="play every seed from the first up to this one")
    parser.add_argument("--shrink", action="store_true", help="tell the smallest scenario that fails in the same way")
    options = parser.parse_args()
    with simulating():
        return survey(range(options.seed, options.stop)) if options.stop else tell(options.seed, options.shrink)


if __name__ == "__main__":
    sys.exit(main())
