website:
  sidebar:
    contents:
      - index.ipynb
      - section: Guides
        contents:
          - no_labels.ipynb
          - input.ipynb
          - choosing.ipynb
          - report.ipynb
          - using.ipynb
          - command_line.ipynb
          - troubleshooting.ipynb
      - section: Tutorials
        contents:
          - tutorials/layerparti.ipynb
          - tutorials/ulmfit.ipynb
          - tutorials/pairs.ipynb
          - tutorials/blurr.ipynb
      - section: Background
        contents:
          - layerparti.ipynb
          - benchmarks.ipynb
          - speed.ipynb
      - section: API reference
        contents:
          - all.ipynb
          - section: Train and predict
            contents:
              - training.ipynb
              - classifier.ipynb
              - inference.ipynb
              - evaluation.ipynb
              - estimator.ipynb
              - recipes.ipynb
              - run/record.ipynb
              - store.ipynb
          - section: Tables and labels
            contents:
              - io/tables.ipynb
              - labeling/server.ipynb
              - suggestions.ipynb
              - sample.ipynb
          - section: Compare
            contents:
              - compare/core.ipynb
              - compare/baseline.ipynb
          - section: Export
            contents:
              - onnx/export.ipynb
              - onnx/runtime.ipynb
              - hub/export.ipynb
          - section: Your own loop
            contents:
              - data/loaders.ipynb
              - learner.ipynb
              - lm/finetune.ipynb
              - lm/pretrain.ipynb
              - blurr.ipynb
              - messages.ipynb
          - section: Callbacks
            contents:
              - callback/partition.ipynb
              - callback/pi.ipynb
              - callback/temporal.ipynb
              - callback/teacher.ipynb
              - callback/vat.ipynb
              - callback/guesses.ipynb
              - callback/spans.ipynb
              - callback/contrastive.ipynb
              - callback/distillation.ipynb
              - callback/cotraining.ipynb
              - callback/averaging.ipynb
              - callback/consistency.ipynb
              - callback/schedule.ipynb
              - callback/unfreeze.ipynb
              - callback/monitor.ipynb
      - section: For contributors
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
              - data/targets.ipynb
              - data/onehot.ipynb
              - data/classes.ipynb
              - data/audit.ipynb
              - data/splits.ipynb
              - data/language.ipynb
              - data/hub.ipynb
              - data/declared.ipynb
              - data/families.ipynb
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
              - run/rates.ipynb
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
              - report/scores.ipynb
              - report/run.ipynb
              - report/comparison.ipynb
          - section: Answers and exports
            contents:
              - answers.ipynb
              - explanation.ipynb
              - hub/stock.ipynb
              - hub/tokenizer.ipynb
              - hub/card.ipynb
          - section: The labeling page
            contents:
              - labeling/book.ipynb
              - labeling/session.ipynb
              - labeling/guide.ipynb
              - labeling/child.ipynb
          - cli.ipynb
          - main.ipynb
