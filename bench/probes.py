"""The probes and the transfer check, on the model of examples/recipes/instruct-pretrain.toml.

If MODEL is not there yet it is trained first, which takes about an hour on one core.
"""

import argparse
from pathlib import Path

from amxsmall.cli.main import main as amxsmall
from amxsmall.lab.probe_tasks import PROBES
from amxsmall.model.language import LanguageModel
from amxsmall.model.weights import body_parameters

RECIPE = Path(__file__).parents[1] / "examples" / "recipes" / "instruct-pretrain.toml"
UNSEEN = "pretrain/wikipedia/03.jsonl.gz"  # The recipe reads none of it.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds pretrain/")
    parser.add_argument("model", help="a folder, or instruct")
    args = parser.parse_args()
    is_missing = args.model != "instruct" and not Path(args.model).exists()
    if is_missing and (
        status := amxsmall(["pretrain", str(RECIPE), "--data", str(args.data), "-o", args.model])
    ):
        return status
    model = LanguageModel.load(args.model)
    tokens, by_source = model.history["tokens"], model.history["source_tokens"]
    share = sum(by_source.get(name, 0) for name in PROBES) / tokens
    print(f"{body_parameters(model.config):,} body parameters; {tokens:,} tokens, {share:.1%} of them probes")
    return amxsmall(["probe", args.model, str(args.data / UNSEEN)])


if __name__ == "__main__":
    raise SystemExit(main())
