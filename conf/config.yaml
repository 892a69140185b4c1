# The keys and their defaults are the dataclass `Config` in vgp/cli/config.py.
defaults:
  - schema
  - backend: numpy
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: vgp
  # Microseconds keep runs that start in the same second in separate directories.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
    subdir: ${job_directory:}
  # Hydra would write its copy of the config before vgp checks the directory for conflicts. result.json contains it.
  output_subdir: null
  help:
    template: |
      vgp finds a formula that predicts one column of a table from the others.

        python -m vgp data=lab.csv target=yield time_limit=10
        python -m vgp -m algorithm=gp,terms seed='range(30)' data=lab.csv
        python -m vgp task=predict model=RUN/model.json data=new.csv
        python -m vgp resume=RUN

      Data
        data=FILE          CSV or other text, a workbook, Parquet or npy; without it, an example
        target=NAME        the column to predict; by default the last
        features=[a,b]     the columns to use; by default all usable ones
        exclude=[a,b]      columns to leave out
        test_size=0.2      the fraction of rows held out for testing; small tables are cross-validated
        refit=true         fit the delivered model to every row, test rows included

      Search
        task=regression    or classification, transform, forecast, dynamics, predict
        time_limit=60      seconds to search; or generations=N, which is reproducible for a seed
        max_size=20        the maximum number of operators, variables and constants
        operators=[+,sin]  the allowed operators
        form='a*x + b'     fit only the constants of this formula; quote a name with spaces as `Time (s)`
        choice=N           select a member of the Pareto front: an index, balanced, best or knee
        seed=0             for the search and the train/test split
        n_jobs=1           cores

      Output
        hydra.run.dir=RUN  the output directory; by default a new one under outputs/
        model=RUN          for task=predict: the saved model
        output=FILE.csv    for task=predict: the file for the predictions

      -m runs each combination of comma-separated values. --cfg job lists every key, and docs/guide/command-line.md explains
      them. --hydra-help lists Hydra's own flags. These keys choose from a list:

      $APP_CONFIG_GROUPS
