# A stage's stamp holds its settings and the hashes of its code, its libraries and its media.
stages:
  prepare:
    cmd: python -m merc_flows.stages prepare
    always_changed: true # it writes the stamps, from what DVC cannot see
    params: [data, models]
    outs:
      - outputs/stamps
      - outputs/features/manifest.parquet: {persist: true} # so that an edited one can be kept
  finetune:
    cmd: python -m merc_flows.stages finetune
    deps: [outputs/stamps/finetune.json]
    outs: [outputs/features/encoders]
  extract_text:
    cmd: python -m merc_flows.stages extract_text
    deps: [outputs/stamps/extract_text.json, outputs/features/encoders]
    outs: [outputs/features/text.parquet]
  extract_audio:
    cmd: python -m merc_flows.stages extract_audio
    deps: [outputs/stamps/extract_audio.json]
    outs: [outputs/features/audio.parquet]
  extract_face:
    cmd: python -m merc_flows.stages extract_face
    deps: [outputs/stamps/extract_face.json]
    outs: [outputs/features/face.parquet]
  train:
    foreach: ${models}
    do:
      cmd: python -m merc_flows.stages train@${item}
      deps: ["outputs/stamps/train@${item}.json", outputs/features]
      outs: ["outputs/runs/${item}"]
  study:
    cmd: python -m merc_flows.stages study
    deps: [outputs/stamps/study.json, outputs/features]
    outs: [outputs/studies]
  evaluate:
    cmd: python -m merc_flows.stages evaluate
    deps: [outputs/stamps/evaluate.json, outputs/features, outputs/runs, outputs/studies]
    outs: [outputs/report/report.html, outputs/report/tables, outputs/report/plots,
      outputs/report/figures, outputs/report/predictions.csv, outputs/report/predictions.parquet]
    metrics: [outputs/report/metrics.json]
plots:
  - outputs/report/plots/learning: {x: epoch, y: dev_weighted_f1}
  - outputs/report/plots/confusion: {template: confusion_normalized, x: prediction, y: label}
