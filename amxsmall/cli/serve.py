"""Serve models over HTTP: /predict adds what `run` adds, and /v1 answers OpenAI's clients."""

import argparse

from amxsmall.cli.flags import add_prediction_flags, add_shared, from_flags, given_options
from amxsmall.cli.report import Report
from amxsmall.cli.values import count, positive, whole
from amxsmall.errors import import_extra
from amxsmall.serve.settings import ServeSettings
from amxsmall.teacher.settings import KEY_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"If {KEY_VARIABLE} is set, requests must have it as their bearer token."
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a folder or a shipped model; NAME=MODEL renames it")
    add("--host", default=ServeSettings.host, metavar="HOST", help="to listen on (default: %(default)s)")
    help = "0 takes any that is free (default: %(default)s)"
    add("--port", type=whole, default=ServeSettings.port, metavar="N", help=help)
    add_shared(parser, "--workers", help="cores to work on", unset="1")
    add("--warm-only", action="store_true", help="load the models, compile their kernels, and exit")

    group = parser.add_argument_group("limits")
    for flag, default, help in [
        ("--max-body-bytes", ServeSettings.max_body_bytes, "of one request"),
        ("--max-rows", ServeSettings.max_rows, "in one request"),
        ("--max-queue", ServeSettings.max_queue, "requests waiting or under way, for each worker"),
    ]:
        group.add_argument(
            flag, type=count, default=default, metavar="N", help=f"{help} (default: {default})"
        )
    add_shared(group, "--max-tokens", default=ServeSettings.max_tokens)
    help = "for one request (default: %(default)g, to send its body or to take its reply)"
    group.add_argument(
        "--timeout", type=positive, default=ServeSettings.timeout, metavar="SECONDS", help=help
    )

    group = parser.add_argument_group("predictions, where a request does not say")
    add_prediction_flags(group)
    add_shared(group, "--pattern")


def execute(args: argparse.Namespace) -> Report:
    for module in "starlette", "uvicorn", "pydantic", "prometheus_client":
        import_extra(module, "serve")
    from amxsmall.serve.front.server import fill_kernel_cache, serve

    settings = from_flags(ServeSettings, args, workers=args.workers or 1, prediction=given_options(args))
    if args.warm_only:
        fill_kernel_cache(settings)
        return Report({"requests": 0}, "The kernels are warm.")
    requests = serve(settings)
    return Report({"requests": requests}, f"Stopped after {requests:,} requests.")
