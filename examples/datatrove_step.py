"""amxsmall's models, filters and redaction as one step of a datatrove pipeline.

    pip install datatrove orjson
    python examples/datatrove_step.py lang=language corpus/ kept/ --where 'lang == "en"'

The added fields go into each document's metadata, and `where` can name the metadata that it already has.
"""

import argparse
from itertools import islice

from datatrove.data import DocumentsPipeline
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.typeshelper import StatHints

from amxsmall import Pipeline

BATCH_ROWS = 512
POSITION = "position in batch"


class Amxsmall(PipelineStep):
    type = "FILTER"
    name = "amxsmall"

    def __init__(self, models: str, **settings: object) -> None:
        """These are the arguments of `amxsmall.Pipeline`."""
        super().__init__()
        self.models, self.settings = models, settings

    def run(self, data: DocumentsPipeline, rank: int = 0, world_size: int = 1) -> DocumentsPipeline:
        pipeline = Pipeline(
            self.models, text="text", **self.settings
        )  # Here, so that each task loads its own.
        data = iter(data)
        while documents := list(islice(data, BATCH_ROWS)):
            with self.track_time("batch"):
                found = pipeline.apply(
                    x.metadata | {"text": x.text, POSITION: n} for n, x in enumerate(documents)
                )
            self.stat_update(StatHints.total, value=len(documents))
            self.stat_update(StatHints.forwarded, value=len(found.rows))
            self.stat_update(StatHints.dropped, value=len(documents) - len(found.rows) - len(found.rejects))
            self.stat_update("rejected", value=len(found.rejects))
            for row in found.rows:
                document = documents[row.pop(POSITION)]
                document.text, document.metadata = row.pop("text"), row
                yield document


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models")
    parser.add_argument("corpus")
    parser.add_argument("out")
    parser.add_argument("--where")
    parser.add_argument("--redact", action="store_true")
    parser.add_argument("--tasks", type=int, default=1)
    args = parser.parse_args()
    step = Amxsmall(args.models, where=args.where, redact=args.redact)
    steps = [JsonlReader(args.corpus), step, JsonlWriter(args.out)]
    LocalPipelineExecutor(steps, tasks=args.tasks, logging_dir=f"{args.out}/_logs").run()
