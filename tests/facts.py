"""Made-up passages that give things numbers, and questions about them."""

import numpy as np

THINGS = ["order", "parcel", "kettle", "refund", "account", "invoice", "card", "box"]
NUMBERS = [str(number) for number in range(10, 100)]


def fact(thing, number):
    return f"The {thing} is {number}."


def question(thing):
    return f"What is the {thing}?"


def questions(count, seed):
    """Pairs of a passage and a question, and their answers. About a quarter have none."""
    rng, pairs, answers = np.random.default_rng(seed), [], []
    for _ in range(count):
        things, numbers = rng.permutation(THINGS)[:4].tolist(), rng.permutation(NUMBERS)[:3].tolist()
        asked = rng.integers(4)
        pairs.append((" ".join(map(fact, things, numbers)), question(things[asked])))
        answers.append(numbers[asked : asked + 1])
    return pairs, answers


def rows(count, seed):
    return [
        {"context": context, "question": asked, "answers": answers}
        for (context, asked), answers in zip(*questions(count, seed), strict=True)
    ]
