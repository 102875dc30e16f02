"""The commands that keep a model running: the workbench and the HTTP server."""

import argparse
import logging
import signal
from pathlib import Path

from .options import (
    BACKEND,
    BATCH_SIZE,
    DEVICE,
    DTYPE,
    MODEL,
    MODEL_HELP,
    NOTICE,
    OWN_WORDING,
    argument,
    command,
    option,
    positive,
)
from .writing import engine_of

_HOST = option("host", default="127.0.0.1", help="default: %(default)s")
_ALLOW_HOST = option(
    "allow_host", action="append", default=[], metavar="NAME", help="a further name of this server, as behind a proxy"
)

logger = logging.getLogger(__name__)


@command(
    "app",
    argument("model", "MODEL", nargs="?", default="chest-small", help=MODEL_HELP),
    option("run", action="append", type=Path, metavar="DIR", help="a scored run to browse (default: those in runs/)"),
    option("studies", action="append", default=[], type=Path, metavar="PATH", help="a folder or manifest to review"),
    option("columns", metavar="ROLE=NAME,...", help="that manifest's own names, such as id=accession"),
    option("workspace", type=Path, metavar="DIR", help="save every change here, and reopen it next time"),
    _HOST,
    _ALLOW_HOST,
    option("port", type=positive, metavar="N", help="default: 7860, or the next free one"),
    option("max_upload_mb", type=positive, default=100, metavar="N", help="for each file (default: 100)"),
    OWN_WORDING,
    BACKEND,
    DEVICE,
    DTYPE,
    epilog=NOTICE,
)
def run_app(arguments: argparse.Namespace) -> int:
    """Review studies and evaluation runs in a browser."""
    from radscribe.app.workbench import serve
    from radscribe.dataset_scripts.collection import parse_options
    from radscribe.evaluation.run_files import RESULTS_FILE, load_run
    from radscribe.network import is_loopback

    runs = arguments.run or []
    for folder in runs:
        load_run(folder)
    if not is_loopback(arguments.host):
        logger.warning(
            "the app has no login: anyone who reaches %s can use it, and see the studies and runs", arguments.host
        )
    elif not runs:
        runs = sorted(file.parent for file in Path("runs").glob(f"*/{RESULTS_FILE}"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the upload folder is removed
    columns = parse_options({"columns": arguments.columns or {}}).columns
    serve(
        engine_of(arguments).torch_pipeline(),
        arguments.model,
        runs,
        arguments.host,
        arguments.port,
        arguments.max_upload_mb,
        workspace=arguments.workspace,
        studies=arguments.studies,
        columns=columns,
        allowed_hosts=arguments.allow_host,
    )
    return 0


@command(
    "serve",
    MODEL,
    _HOST,
    _ALLOW_HOST,
    option("port", type=int, default=8080, metavar="N", help="default: 8080; 0 takes a free one"),
    option("max_upload_mb", type=positive, default=100, metavar="N", help="for each request (default: 100)"),
    option("max_queue", type=positive, default=32, metavar="N", help="requests in hand at once (default: 32)"),
    BATCH_SIZE,
    OWN_WORDING,
    BACKEND,
    DEVICE,
    DTYPE,
    epilog=NOTICE,
)
def run_server(arguments: argparse.Namespace) -> int:
    """Answer HTTP requests, in the forms that Inference Endpoints use."""
    from radscribe.inference.engines import LONG_JOB
    from radscribe.network import address_of, is_loopback, listen
    from radscribe.serve import Limits, create_server

    limits = Limits(arguments.batch_size, arguments.max_queue, arguments.max_upload_mb)
    with listen(arguments.host, arguments.port) as listener:
        pipeline = engine_of(arguments).pipeline(LONG_JOB)
        server = create_server(pipeline, limits, arguments.host, arguments.allow_host)
        if not is_loopback(arguments.host):
            logger.warning("the server has no login: anyone who reaches %s can use it", arguments.host)
        logger.info("serving %s at %s\n%s", arguments.model, address_of(arguments.host, listener), NOTICE)
        server.run([listener])
    return 0


COMMANDS = [run_app, run_server]
