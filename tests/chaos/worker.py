"""A process that runs the engine over and over, until it is killed or its parent is gone."""

import logging
import os
import sys
from contextlib import suppress

from retention_assets.config import load_config
from retention_assets.errors import RetentionError
from retention_assets.run.catch_up import Request, run
from retention_assets.run.services import Services
from retention_assets.store.location import open_store

if __name__ == "__main__":
    logging.disable()
    config, parent = load_config(sys.argv[1]), os.getppid()
    store = open_store(config.store)
    print("ready", flush=True)
    while os.getppid() == parent:
        # Anything but one of our own errors ends the process, and so fails the test.
        with suppress(RetentionError), Services(config, store=store) as services:
            list(run(services, Request()))
