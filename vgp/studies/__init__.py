"""The test problems and studies of Chu & Nguyen (2015) and Brandejsky (2019).

Each name in `STUDIES` is an experiment in conf/experiment and a module of this package. The module defines `FACTORS`,
the config keys that the study varies, and `summarize_runs`, which takes one row per run and returns `StudyResults`.
"""

STUDIES = ("es_strength", "es_improvements", "generators", "variability", "evaluators")
