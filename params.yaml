# Edit this file and run `dvc repro`: only the stages that an edit affects run again.
# A key that is null or has no value takes the value of its corpus's preset, or else its default.
# The values for the demo corpus are in parentheses. `merc settings` explains every key.
# You can also add `presets` and `studies` sections.

data:
  corpus: demo # The corpus reader and preset: custom (a manifest), meld, iemocap, mosei, another preset or a plug-in.
  root: data/demo # Path of the corpus directory, a manifest file or an extract directory.
  columns: null # Maps manifest columns to the columns of your table, such as {text: Utterance}.
  modalities: null # The modalities for which features are extracted. ([text, audio, face])
  task: null # The label set: emotion or sentiment for meld, and six or four for iemocap.
  official_splits: null # If false, mosei's train and dev splits are merged and a new dev split is drawn. (true)
  drop_unlabelled: null # If true, unlabelled utterances are removed instead of serving as context. (false)
  folds: null # Number of cross-validation folds, or null for a single split.
  split_by: null # The column that defines groups; all rows of a group stay in one split. (dialogue)
  dev_share: null # Fraction of the groups held out for dev if the corpus has no dev split. (0.1)
  test_share: null # Fraction of the groups held out for test if a manifest has no splits. (0.2)
  split_seed: null # Random seed of the stratified group split and the folds. (0)
  max_unreadable_share: null # Maximum fraction of media files that may be unreadable before the run fails. (0.5)
  max_repeated_share: null # Maximum fraction of labelled dev or test rows that may duplicate training data. (0.002)

models: [dmhg_leds, match, mlp] # Models to train and evaluate, each named after its section.
run_studies: null # Names of the studies to run, or all. ([])

device: null # Device that runs the networks: cpu, cuda, or auto for a GPU if one is usable. (auto)
precision: null # Floating-point precision: auto allows bfloat16, and float32 disables it. (auto)
workers: null # Number of worker processes; if unset, as many as cores and memory allow.
cluster: null # Dask cluster that runs the workers: local, or the address of a scheduler.
cache_dir: null # Directory for cached features and training runs; if unset, ~/.cache/merc.

text:
  extractor: null # Feature extractor to use: transformer, table or a plug-in. (transformer)
  model: null # Hub name or directory of the text encoder. (FacebookAI/roberta-base)
  revision: null # Hub commit hash of the model; if unset, the commit that was first downloaded.
  finetune: null # If true, fine-tune the encoder on the train split with the `finetune` settings. (false)
  encoder: null # Directory of an already fine-tuned encoder, from an extract directory.
  max_tokens: null # Maximum number of tokens in one input of the encoder. (512)
  table: null # Path of the vector file for extractor=table, where {split} stands for each split's name.

audio:
  extractor: null # Feature extractor to use: is10, egemaps, prosody, encoder, table or a plug-in. (is10)
  model: null # Hub name or directory of the speech encoder for extractor=encoder.
  revision: null # Hub commit hash of the model; if unset, the commit that was first downloaded.
  layer: null # Index of the encoder layer whose output is averaged; if unset, the middle layer.
  table: null # Path of the vector file for extractor=table, where {split} stands for each split's name.
  measured_as: null # Set to prosody if the table has that extractor's measures, so that the trained model can predict from recordings.

face:
  extractor: null # Feature extractor to use: densenet, table or a plug-in. (densenet)
  detector: null # Face detector: yunet, or cascade, which needs no download but finds fewer faces. (cascade)
  detector_path: null # Path of YuNet's ONNX file; if unset, it is downloaded from the hub.
  frames_per_second: null # Number of frames per second in which faces are detected and cropped. (5.0)
  detection_size: null # Maximum length in pixels of the longer side of the detector's input. (320)
  weights: null # Path of a weights file from `merc train-face`; if unset, the included weights.
  table: null # Path of the vector file for extractor=table, where {split} stands for each split's name.

train:
  modalities: null # Modalities to train on; if unset, all that have vectors in the train split. ([text, audio, face])
  seeds: null # Number of random seeds, each of which trains one bundle. (3)
  epochs: null # Number of epochs for all models; if unset, each model's own setting applies.
  class_weights: null # Class weighting for all models: none, root_balanced, balanced, or an exponent of the inverse class frequency from 0 to 1.
  mix: null # Whether all models use stacking; if unset, each model's own setting applies.
  modality_dropout: null # Probability of masking each modality of a training utterance. (0.0)
  text_swap: null # Probability of replacing a training text vector with a random utterance's; auto estimates it for a fine-tuned encoder, and is otherwise 0. (auto)
  average_weights: null # Whether to evaluate and save an exponential moving average (EMA) of the weights, which neither paper does. (true)
  keep_epochs: null # Whether the bundle also stores the weights of every epoch. (false)

evaluate:
  bootstrap_samples: null # Number of bootstrap resamples of the dialogues for each 95% confidence interval. (1000)
  show_epoch_chosen_on_test: null # Whether to show the inflated score from selecting the epoch on test, which requires train.keep_epochs. (false)
  show_text: null # Whether report.html includes the corpus's text, speaker names and identifiers. (true)
  allow_missing_modalities: null # Whether to score a model on features that lack a modality it was trained on. (false)

speech:
  model: null # Hub name or directory of the Whisper model that transcribes recordings. (openai/whisper-small)
  revision: null # Hub commit hash of the model; if unset, the commit that was first downloaded.
  language: null # Language code of the speech, such as en; if unset, the language is detected.
  force: null # Whether to transcribe with Whisper even if a transcript exists. (false)
  any_language: null # Whether a model with an English text encoder also predicts turns in other languages. (false)
  tiers: null # Names of the ELAN or Praat tiers to read; if empty, the speech tiers are detected. ([])

speakers:
  model: null # Speaker embedding network, as a file, as OWNER/REPOSITORY/FILE on the hub, or none to disable it; if unset, CAM++ is used.
  count: null # Number of speakers in a recording; if unset, it is estimated.
  names: null # Mapping from speaker labels to new names, such as {Speaker 2: Ann}.

# Hyperparameters of fine-tuning, the face network and the models. To set one, add its value, as in
# `mlp: {width: 64, dropout}`. The comment above each section has the values that apply otherwise:
# all of them for the demo corpus, and those that differ for each other `data.corpus`.
# `finetune.preset` and `text.finetune` can change them further.
#
# demo: preset=context, form=context, pooling=cls, method=lora, lora_rank=16, frozen_share=0.25,
#   epochs=4, batch_tokens=512, lora_learning_rate=0.0004, full_learning_rate=2.0e-05,
#   weight_decay=0.01, seed=0
finetune: {preset, form, pooling, method, lora_rank, frozen_share, epochs, batch_tokens,
  lora_learning_rate, full_learning_rate, weight_decay, seed}
#
# demo: weight=0.05, speaker_weight=0.5, text_temperature=0.1, residual=true, noise=0.1,
#   modality_temperature=0.5, context_temperature=0.5, positives=structure, combine=sum
calibration: {weight, speaker_weight, text_temperature, residual, noise, modality_temperature,
  context_temperature, positives, combine}
#
# demo: start_from=timm/densenet121.ra_in1k, input_size=96, epochs=40, batch_size=256,
#   learning_rate=0.001, weight_decay=0.1, seed=0
face_training: {start_from: timm/densenet121.ra_in1k, input_size, epochs, batch_size, learning_rate,
  weight_decay, seed}
#
# demo: class_weights=none, width=64, dropout=0.3, epochs=12, batch_size=4, optimizer=adamw,
#   learning_rate=0.001, weight_decay=0.0001, loss=cross_entropy, focus=2.5, mix=true, depth=2,
#   graph_rate_share=0.1, text_edges=window, audio_edges=adjacent, face_edges=similarity,
#   cross_modal_edges=true, text_window=4, similarity_threshold=0.3, past_window=1, future_window=1,
#   learn_edge_weights=true, double_text_loop=false, transform=chebyshev_kan, order=7,
#   coefficient_scale=width, difference_weight=0.4, segment=3, gate=entropy, pair_head=linear,
#   share_fusion=false
# custom: class_weights=root_balanced, width=128, dropout=0.5, epochs=30, batch_size=8,
#   graph_rate_share=0.02, past_window=3, future_window=3
# meld: class_weights=0.3, width=384, dropout=0.2, epochs=20, batch_size=16, learning_rate=0.0005,
#   depth=5, graph_rate_share=0.02, past_window=3, future_window=3
# iemocap: width=512, dropout=0.2, epochs=20, learning_rate=0.0005, depth=7, graph_rate_share=0.02,
#   past_window=30, future_window=30, difference_weight=0.8, segment=19
# mosei: class_weights=root_balanced, width=256, dropout=0.4, epochs=20, batch_size=32,
#   learning_rate=0.0005, graph_rate_share=0.02, past_window=5, future_window=5,
#   difference_weight=1.0, segment=2
dmhg_leds: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate,
  weight_decay, loss, focus, mix, depth, graph_rate_share, text_edges, audio_edges, face_edges,
  cross_modal_edges, text_window, similarity_threshold, past_window, future_window,
  learn_edge_weights, double_text_loop, transform, order, coefficient_scale, difference_weight,
  segment, gate, pair_head, share_fusion}
#
# demo: class_weights=none, width=64, dropout=0.3, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=3.0e-05, loss=cross_entropy, focus=2.5, mix=true,
#   calibrate=true, text_skip=false, hypergraph_fusion=true, line_graph=true, hypergraph_layers=1,
#   line_graph_layers=1, line_graph_source=input, hyperedge_alignment=0.1, graph_alignment=0.1,
#   alignment_temperature=2.0, classify_input=true
# custom: class_weights=root_balanced, width=128, dropout=0.7, epochs=30, batch_size=8,
#   weight_decay=0.003
# meld: class_weights=0.3, width=512, epochs=15, batch_size=16, learning_rate=0.0005
# iemocap: width=256, dropout=0.5, epochs=20, weight_decay=0.001
# mosei: class_weights=root_balanced, width=128, dropout=0.5, epochs=15, batch_size=16,
#   weight_decay=0.001
match: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate, weight_decay,
  loss, focus, mix, calibrate, text_skip, hypergraph_fusion, line_graph, hypergraph_layers,
  line_graph_layers, line_graph_source, hyperedge_alignment, graph_alignment, alignment_temperature,
  classify_input}
#
# demo: class_weights=none, width=64, dropout=0.4, epochs=12, batch_size=4, optimizer=adamw,
#   learning_rate=0.001, weight_decay=0.01, loss=cross_entropy, focus=2.5, mix=true
# custom: class_weights=root_balanced, width=128, epochs=30, batch_size=8, learning_rate=0.0005
# meld: class_weights=0.3, width=384, epochs=30, batch_size=16, learning_rate=0.0003
# iemocap: width=512, epochs=60, batch_size=16, learning_rate=0.0003
# mosei: class_weights=root_balanced, width=256, epochs=30, batch_size=32, learning_rate=0.0003
mlp: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate, weight_decay,
  loss, focus, mix}
#
# demo: class_weights=none
# custom: class_weights=root_balanced
# meld: class_weights=0.3
# mosei: class_weights=root_balanced
late_fusion: {class_weights}
#
# demo: class_weights=none, width=64, dropout=0.4, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=0.0005, loss=focal, focus=0.5, mix=true, depth=4,
#   initial_share=0.2, identity_decay=0.5, joined_map=true, speaker_layers=2,
#   speaker_reads_context=false, text_speaker_weight=1.0, audio_speaker_weight=0.5,
#   face_speaker_weight=0.5, calibrate=false
# custom: class_weights=root_balanced, width=128, epochs=30, batch_size=8, learning_rate=0.0005
# meld: class_weights=0.3, width=200, epochs=20, batch_size=16, learning_rate=0.0005, depth=32,
#   text_speaker_weight=1.5
# iemocap: class_weights=balanced, width=200, epochs=80, batch_size=32, learning_rate=0.0003,
#   weight_decay=0.0001, depth=16, audio_speaker_weight=3.0, face_speaker_weight=0.0
# mosei: class_weights=root_balanced, width=200, epochs=20, batch_size=16, learning_rate=0.0005,
#   depth=32, text_speaker_weight=1.5
mm_dfn: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate, weight_decay,
  loss, focus, mix, depth, initial_share, identity_decay, joined_map, speaker_layers,
  speaker_reads_context, text_speaker_weight, audio_speaker_weight, face_speaker_weight, calibrate}
#
# demo: class_weights=none, width=64, dropout=0.3, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=3.0e-05, loss=cross_entropy, focus=2.5, mix=true,
#   encoder_width=null, hypergraph_layers=3, hypergraph_bias=true, frequency_layers=2,
#   calibrate=false
# custom: class_weights=root_balanced, width=128, dropout=0.4, epochs=30, batch_size=8,
#   learning_rate=0.0005, frequency_layers=3
# meld: class_weights=0.3, width=512, dropout=0.4, epochs=15, batch_size=16, learning_rate=0.0001,
#   loss=all_classes, encoder_width=1024, frequency_layers=3
# iemocap: class_weights=balanced, width=512, dropout=0.5, epochs=80, batch_size=16,
#   learning_rate=0.0001, frequency_layers=4
# mosei: class_weights=root_balanced, width=512, dropout=0.4, epochs=15, batch_size=16,
#   learning_rate=0.0001, frequency_layers=3
m3net: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate, weight_decay,
  loss, focus, mix, encoder_width, hypergraph_layers, hypergraph_bias, frequency_layers, calibrate}
#
# demo: class_weights=none, width=32, dropout=0.1, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=1.0e-05, loss=cross_entropy, focus=2.5, mix=true,
#   emotion_width=32, emotion_dropout=0.25, attention=none
# custom: class_weights=root_balanced, width=150, epochs=30, batch_size=8, learning_rate=0.0005,
#   emotion_width=100
# meld: class_weights=0.3, width=150, epochs=30, batch_size=30, learning_rate=0.0005,
#   emotion_width=100
# iemocap: class_weights=balanced, width=500, epochs=60, batch_size=30, learning_rate=0.0001,
#   emotion_width=300, attention=plain
# mosei: class_weights=root_balanced, width=150, epochs=30, batch_size=30, learning_rate=0.0005,
#   emotion_width=100
dialogue_rnn: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate,
  weight_decay, loss, focus, mix, emotion_width, emotion_dropout, attention}
#
# demo: class_weights=none, width=64, dropout=0.4, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=0.0, loss=cross_entropy, focus=2.5, mix=true, past_window=10,
#   future_window=10, speakers=9, bases=30, attention=none
# custom: class_weights=root_balanced, width=200, epochs=30, batch_size=8, learning_rate=0.0005
# meld: class_weights=0.3, width=200, epochs=60, batch_size=32, learning_rate=0.0003
# iemocap: class_weights=balanced, width=200, epochs=60, batch_size=32, learning_rate=0.0003,
#   speakers=2, attention=tanh
# mosei: class_weights=root_balanced, width=200, epochs=60, batch_size=32, learning_rate=0.0003
dialogue_gcn: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate,
  weight_decay, loss, focus, mix, past_window, future_window, speakers, bases, attention}
#
# demo: class_weights=none, width=64, dropout=0.2, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=0.0002, loss=cross_entropy, focus=2.5, mix=true,
#   lstm_layers=1, situation_turns=1, speaker_turns=1
# custom: class_weights=root_balanced, width=256, epochs=30, batch_size=8, learning_rate=0.0005
# meld: class_weights=0.3, width=256, epochs=100, batch_size=32, learning_rate=0.0001, loss=focal,
#   focus=1.0, situation_turns=0
# iemocap: class_weights=balanced, width=256, epochs=100, batch_size=32, learning_rate=0.0001,
#   lstm_layers=2, situation_turns=3, speaker_turns=0
# mosei: class_weights=root_balanced, width=256, epochs=100, batch_size=32, learning_rate=0.0001,
#   loss=focal, focus=1.0, situation_turns=0
dialogue_crn: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate,
  weight_decay, loss, focus, mix, lstm_layers, situation_turns, speaker_turns}
#
# demo: class_weights=none, width=64, dropout=0.4, epochs=12, batch_size=4, optimizer=adam,
#   learning_rate=0.001, weight_decay=3.0e-05, loss=cross_entropy, focus=2.5, mix=true, depth=4,
#   initial_share=0.1, identity_decay=0.5
# custom: class_weights=root_balanced, width=200, epochs=30, batch_size=8, learning_rate=0.0005
# meld: class_weights=0.3, width=200, epochs=60, batch_size=16, weight_decay=0.0, loss=all_classes
# iemocap: class_weights=balanced, width=200, epochs=60, batch_size=16, learning_rate=0.0003
# mosei: class_weights=root_balanced, width=200, epochs=60, batch_size=16, weight_decay=0.0
mmgcn: {class_weights, width, dropout, epochs, batch_size, optimizer, learning_rate, weight_decay,
  loss, focus, mix, depth, initial_share, identity_decay}
