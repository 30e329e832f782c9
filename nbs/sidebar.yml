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
          - classifier.ipynb
          - inference.ipynb
          - suggestions.ipynb
          - io/tables.ipynb
          - compare/core.ipynb
          - compare/baseline.ipynb
          - recipes.ipynb
          - store.ipynb
          - run/record.ipynb
          - data/loaders.ipynb
          - learner.ipynb
          - callback/partition.ipynb
          - callback/contrastive.ipynb
          - callback/distillation.ipynb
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
          - flow.ipynb
          - section: Files
            contents:
              - io/sources.ipynb
              - io/grids.ipynb
              - io/workbooks.ipynb
              - io/exports.ipynb
              - io/records.ipynb
              - io/columns.ipynb
              - io/writing.ipynb
              - io/folders.ipynb
              - io/replacing.ipynb
          - section: Data
            contents:
              - data/intake.ipynb
              - data/corpus.ipynb
              - data/labels.ipynb
              - data/audit.ipynb
              - data/splits.ipynb
              - data/language.ipynb
              - data/hub.ipynb
              - data/declared.ipynb
              - data/tasks.ipynb
              - data/subwords.ipynb
              - data/words.ipynb
              - data/rows.ipynb
              - data/sampling.ipynb
              - data/lengths.ipynb
              - data/batches.ipynb
              - data/tables.ipynb
          - section: Models
            contents: models/*
          - section: Views
            contents: views/*
          - section: Teaching
            contents: teaching/*
          - section: Training
            contents:
              - run/job.ipynb
              - run/plan.ipynb
              - run/pace.ipynb
              - run/stages.ipynb
              - run/lmstage.ipynb
              - run/fit.ipynb
              - run/threshold.ipynb
              - run/journal.ipynb
              - callback/base.ipynb
              - callback/mixed.ipynb
              - callback/memory.ipynb
              - callback/distributed.ipynb
              - callback/progress.ipynb
              - callback/checkpoint.ipynb
              - optimizer.ipynb
              - lm/objective.ipynb
          - section: The check
            contents: check/*
          - section: Comparisons and reports
            contents:
              - compare/runs.ipynb
              - compare/statistics.ipynb
              - report/page.ipynb
              - report/run.ipynb
              - report/comparison.ipynb
          - cli.ipynb
          - main.ipynb
