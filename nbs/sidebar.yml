website:
  sidebar:
    contents:
      - index.ipynb
      - section: Tutorials
        contents:
          - tutorials/layerparti.ipynb
          - tutorials/ulmfit.ipynb
          - tutorials/pairs.ipynb
          - tutorials/blurr.ipynb
      - choosing.ipynb
      - input.ipynb
      - report.ipynb
      - command_line.ipynb
      - troubleshooting.ipynb
      - layerparti.ipynb
      - benchmarks.ipynb
      - speed.ipynb
      - section: API
        contents:
          - all.ipynb
          - training.ipynb
          - inference.ipynb
          - suggestions.ipynb
          - io/tables.ipynb
          - compare/core.ipynb
          - compare/baseline.ipynb
          - recipes.ipynb
          - store.ipynb
          - data/loaders.ipynb
          - learner.ipynb
          - callback/partition.ipynb
          - callback/contrastive.ipynb
          - callback/cotraining.ipynb
          - callback/pi.ipynb
          - callback/temporal.ipynb
          - callback/teacher.ipynb
          - callback/vat.ipynb
          - callback/averaging.ipynb
          - callback/consistency.ipynb
          - callback/schedule.ipynb
          - callback/unfreeze.ipynb
          - callback/monitor.ipynb
          - lm/finetune.ipynb
          - lm/pretrain.ipynb
          - onnx/export.ipynb
          - onnx/runtime.ipynb
          - blurr.ipynb
          - messages.ipynb
          - sample.ipynb
      - section: Internals
        contents:
          - section: Data
            contents:
              - io/folders.ipynb
              - io/sources.ipynb
              - io/grids.ipynb
              - io/records.ipynb
              - io/columns.ipynb
              - data/audit.ipynb
              - data/intake.ipynb
              - io/writing.ipynb
              - data/splits.ipynb
              - data/labels.ipynb
              - data/subwords.ipynb
              - data/words.ipynb
              - data/rows.ipynb
              - data/sampling.ipynb
              - data/lengths.ipynb
              - data/batches.ipynb
          - section: Models
            contents: models/*
          - section: Training
            contents:
              - callback/base.ipynb
              - callback/mixed.ipynb
              - callback/memory.ipynb
              - callback/distributed.ipynb
              - callback/progress.ipynb
              - callback/checkpoint.ipynb
              - run/journal.ipynb
              - run/plan.ipynb
              - optimizer.ipynb
              - lm/objective.ipynb
              - run/fit.ipynb
              - scores.ipynb
              - checking.ipynb
              - check/evidence.ipynb
          - section: Comparisons and reports
            contents:
              - compare/runs.ipynb
              - compare/statistics.ipynb
              - report/page.ipynb
              - report/run.ipynb
              - report/comparison.ipynb
          - cli.ipynb
          - main.ipynb
