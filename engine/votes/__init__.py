"""From raters' votes to each group's gain under curation, with its uncertainty.

`study.analyse` is the entry point. It fits each group's rewards on four fifths of the raters
(`ratings`, `pairs`), curates by them (`curation`), and scores the result by the votes of the other
fifth (`held_out`). It repeats all of that without each block of raters, for the intervals, and with
shuffled group labels, for the tests (`inference`).

The five folds are fitted in one pass over the votes, so the kernels' arrays have an axis of folds.
"""
