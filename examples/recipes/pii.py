"""Make the shipped model `pii` from `entities`. Its card is amxsmall/shipped/pii/README.md.

    python examples/recipes/pii.py DATA/extract/pii_presidio/train.jsonl.gz OUT

No weight is trained. The rows only choose how readily the network marks a word.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean

import amxsmall
from amxsmall.model import folder
from amxsmall.rows.options import NO_FLAGS
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.tasks.extraction.patterns.matching import BUILT_IN
from amxsmall.tasks.extraction.predictor import SpanPredictor
from amxsmall.tasks.extraction.scores import removal_scores
from amxsmall.tasks.extraction.spans import trimmed_spans
from amxsmall.tasks.shared.estimator import predictor_of

JOINERS = "&'-.@_"  # So that no half of ann.lee, O'Brien or Jean-Luc is left.
EAGERNESSES = (0, 1)
PERSON_GAINS = (0, 1, 2, 3)  # A name that is left matters more than a place or a firm.
SPAN_COSTS = (1.5, 3)
MOST_OUTSIDE = 0.025  # The share of other characters that may be removed.
OUTSIDE_COST = 2  # A point of those counts for so many points of recall.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", help="texts with their personal data marked, and names as PERSON")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--from", dest="start", default="entities", help="the extractor of names and places")
    args = parser.parse_args()
    examples = read_examples([args.rows], NO_FLAGS, Fields(), Fields())
    texts, true = examples.texts, trimmed_spans(examples.texts, examples.answers)

    model = amxsmall.load(args.start).set_params(start=None)
    entities = predictor_of(model)
    tagging = replace(entities.tagging, whole_words=True, joiners=JOINERS)
    merits = {}
    print("eagerness  person gain  span cost  persons removed whole  other characters removed")
    for eagerness, gain, span_cost in product(EAGERNESSES, PERSON_GAINS, SPAN_COSTS):
        finder = replace(
            entities.finder, eagerness=eagerness, span_cost=span_cost, label_gains={"person": gain}
        )
        model._predictor = candidate = SpanPredictor.of(entities.stored, tagging, finder, list(BUILT_IN))
        found = [
            [(span["start"], span["end"], span["label"]) for span in row] for row in model.predict(texts)
        ]
        whole, outside = removal_scores(texts, true, found)
        recall = mean(whole["PERSON"])
        print(f"{eagerness:9}  {gain:11}  {span_cost:9}  {recall:21.3f}  {outside:24.4f}")
        merits[candidate] = outside <= MOST_OUTSIDE, recall - OUTSIDE_COST * outside

    best = max(merits, key=merits.__getitem__)
    print("Chosen:", best.finder)
    model._predictor = best
    model.save(args.out)
    if args.start == "entities":
        folder.save_sharing(folder.load(args.out), args.out, "entities")


if __name__ == "__main__":
    main()
