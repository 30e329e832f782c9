website:
  sidebar:
    contents:
      - index.ipynb
      - section: Guides
        contents:
          - no_labels.ipynb
          - input.ipynb
          - choosing.ipynb
          - hints.ipynb
          - labelers.ipynb
          - report.ipynb
          - using.ipynb
          - shares.ipynb
          - production.ipynb
          - command_line.ipynb
          - troubleshooting.ipynb
      - section: Tutorials
        contents:
          - tutorials/fastai_text.ipynb
          - tutorials/digits.ipynb
          - tutorials/layerparti.ipynb
          - tutorials/wrong_labels.ipynb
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
              - runtime/classifier.ipynb
              - runtime/inference.ipynb
              - evaluation.ipynb
              - counting.ipynb
              - monitoring.ipynb
              - estimator.ipynb
              - recipes.ipynb
              - methods/recipe.ipynb
              - runtime/record.ipynb
              - export/folder.ipynb
          - section: Tables and labels
            contents:
              - io/tables.ipynb
              - corpus/options.ipynb
              - discovery.ipynb
              - labeling/server.ipynb
              - suggestions.ipynb
              - asking/core.ipynb
              - sample.ipynb
          - section: Compare
            contents:
              - compare/core.ipynb
              - report/comparison.ipynb
              - compare/baseline.ipynb
          - section: Export
            contents:
              - export/onnx.ipynb
              - runtime/onnx.ipynb
              - export/transformers.ipynb
              - export/static.ipynb
              - serving/core.ipynb
          - section: Your own loop
            contents:
              - data/loaders.ipynb
              - learner.ipynb
              - lm.ipynb
              - blurr.ipynb
              - messages.ipynb
          - section: Callbacks
            contents:
              - callback/unlabeled.ipynb
              - callback/partition.ipynb
              - callback/vat.ipynb
              - callback/guesses.ipynb
              - data/spans.ipynb
              - models/contrastive.ipynb
              - views/distillation.ipynb
              - callback/averaging.ipynb
              - callback/consistency.ipynb
              - callback/schedule.ipynb
              - callback/monitor.ipynb
      - section: For contributors
        contents:
          - methods/run.ipynb
          - section: Files
            contents:
              - io/stores.ipynb
              - io/lakes.ipynb
              - io/sources.ipynb
              - io/grids.ipynb
              - io/workbooks.ipynb
              - io/exports.ipynb
              - io/records.ipynb
              - io/columns.ipynb
              - io/marks.ipynb
              - io/periods.ipynb
              - io/writing.ipynb
              - io/outputs.ipynb
              - io/folders.ipynb
              - io/replacing.ipynb
          - section: The corpus
            contents:
              - corpus/intake.ipynb
              - corpus/parts.ipynb
              - corpus/ledger.ipynb
              - corpus/votes.ipynb
              - corpus/table.ipynb
              - corpus/labels.ipynb
              - corpus/targets.ipynb
              - corpus/cells.ipynb
              - corpus/renaming.ipynb
              - corpus/classes.ipynb
              - corpus/hints.ipynb
              - corpus/audit.ipynb
          - section: Statistics
            contents: stats/*
          - section: The vote
            contents:
              - vote/doubt.ipynb
              - vote/estimator.ipynb
              - vote/features.ipynb
              - vote/process.ipynb
              - vote/selftraining.ipynb
              - vote/head.ipynb
              - vote/hints.ipynb
              - vote/picking.ipynb
              - vote/grouping.ipynb
          - section: Deciding and answering
            contents:
              - runtime/decision.ipynb
              - runtime/calibration.ipynb
              - runtime/scoring.ipynb
              - runtime/tokens.ipynb
              - runtime/passages.ipynb
              - runtime/explanation.ipynb
              - export/stock.ipynb
              - runtime/answers.ipynb
              - runtime/layouts.ipynb
              - runtime/reference.ipynb
          - section: Production
            contents:
              - runtime/static.ipynb
              - runtime/cascade.ipynb
              - runtime/batch.ipynb
              - runtime/cluster.ipynb
              - serving/protocol.ipynb
              - serving/service.ipynb
          - section: Asking an LLM
            contents:
              - asking/question.ipynb
              - asking/remote.ipynb
              - asking/local.ipynb
              - asking/source.ipynb
              - asking/target.ipynb
              - asking/learners.ipynb
              - asking/predictions.ipynb
          - section: Data for a model
            contents:
              - data/hub.ipynb
              - data/tasks.ipynb
              - data/tokenizers.ipynb
              - data/rows.ipynb
          - section: Models
            contents:
              - models/backbone.ipynb
              - models/huggingface.ipynb
              - models/awdlstm.ipynb
              - models/loading.ipynb
              - models/heads.ipynb
              - models/reading.ipynb
              - models/kernels.ipynb
          - section: Views
            contents:
              - views/panel.ipynb
              - views/encoder.ipynb
              - views/ngrams.ipynb
              - views/names.ipynb
              - views/passages.ipynb
              - views/cache.ipynb
          - section: Methods
            contents:
              - methods/method.ipynb
              - methods/plain.ipynb
              - methods/panel.ipynb
              - methods/pool.ipynb
              - methods/plan.ipynb
              - methods/student.ipynb
              - methods/check.ipynb
              - methods/holdout.ipynb
              - methods/fit.ipynb
              - methods/journal.ipynb
              - methods/labels.ipynb
          - section: Inside a fit
            contents:
              - callback/base.ipynb
              - callback/inspection.ipynb
              - callback/batches.ipynb
              - callback/distributed.ipynb
          - section: Comparisons and reports
            contents:
              - compare/runs.ipynb
              - compare/statistics.ipynb
              - report/page.ipynb
              - report/scores.ipynb
              - report/run.ipynb
              - report/labelers.ipynb
              - report/against.ipynb
              - report/shares.ipynb
          - section: The labeling page
            contents:
              - labeling/book.ipynb
              - labeling/state.ipynb
              - labeling/edits.ipynb
              - labeling/sheet.ipynb
              - labeling/backup.ipynb
              - labeling/session.ipynb
              - labeling/background.ipynb
              - labeling/guide.ipynb
              - labeling/child.ipynb
          - compat.ipynb
          - cli.ipynb
          - main.ipynb
