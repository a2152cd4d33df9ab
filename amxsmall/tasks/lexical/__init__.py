"""The first tier of classifiers and scorers: a linear model of words, and the cascade that it begins."""
