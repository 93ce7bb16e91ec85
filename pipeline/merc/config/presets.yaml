# Per-corpus overrides of the default settings. docs/models.md lists which values are published.
# `model_defaults` applies to every model, including plug-ins. merc's additions belong there: a
# model's section sets class weights only if its reference implementation does.
presets:
  demo:
    face: {detector: cascade}
    train: {seeds: 3}
    dmhg_leds: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12, past_window: 1,
      future_window: 1}
    match: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
    mlp: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
    mm_dfn: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
    m3net: {width: 64, dropout: 0.3, batch_size: 4, learning_rate: 0.001, epochs: 12,
      frequency_layers: 2}
    dialogue_rnn: {width: 32, emotion_width: 32, batch_size: 4, learning_rate: 0.001, epochs: 12}
    dialogue_gcn: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
    dialogue_crn: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
    mmgcn: {width: 64, batch_size: 4, learning_rate: 0.001, epochs: 12}
  custom: # also the base of a plug-in reader's preset and of a user-defined preset
    model_defaults: {class_weights: root_balanced}
    dmhg_leds: {dropout: 0.5, learning_rate: 0.001, graph_rate_share: 0.02}
    match: {dropout: 0.7, learning_rate: 0.001, weight_decay: 0.003}
  meld:
    model_defaults: {class_weights: 0.3}
    dmhg_leds: {width: 384, depth: 5, dropout: 0.2, batch_size: 16, learning_rate: 0.0005, epochs: 20,
      past_window: 3, future_window: 3, segment: 3, difference_weight: 0.4, graph_rate_share: 0.02}
    match: {width: 512, dropout: 0.3, batch_size: 16, learning_rate: 0.0005, epochs: 15,
      hypergraph_layers: 1, line_graph_layers: 1}
    mlp: {width: 384, batch_size: 16, learning_rate: 0.0003, epochs: 30}
    mm_dfn: &mm_dfn {width: 200, depth: 32, batch_size: 16, learning_rate: 0.0005, weight_decay: 0.0005,
      epochs: 20, text_speaker_weight: 1.5, audio_speaker_weight: 0.5, face_speaker_weight: 0.5}
    m3net: {width: 512, encoder_width: 1024, dropout: 0.4, batch_size: 16, learning_rate: 0.0001, epochs: 15,
      frequency_layers: 3, loss: all_classes}
    dialogue_rnn: &dialogue_rnn {batch_size: 30, learning_rate: 0.0005, epochs: 30}
    dialogue_gcn: &dialogue_gcn {batch_size: 32, learning_rate: 0.0003, epochs: 60}
    dialogue_crn: &dialogue_crn {batch_size: 32, learning_rate: 0.0001, epochs: 100, situation_turns: 0,
      loss: focal, focus: 1}
    mmgcn: {batch_size: 16, learning_rate: 0.001, weight_decay: 0, epochs: 60, loss: all_classes}
  iemocap:
    dmhg_leds: {width: 512, depth: 7, dropout: 0.2, batch_size: 4, learning_rate: 0.0005, epochs: 20,
      past_window: 30, future_window: 30, segment: 19, difference_weight: 0.8, graph_rate_share: 0.02}
    match: {width: 256, dropout: 0.5, batch_size: 4, learning_rate: 0.001, weight_decay: 0.001, epochs: 20}
    mlp: {width: 512, batch_size: 16, learning_rate: 0.0003, epochs: 60}
    mm_dfn: {width: 200, depth: 16, batch_size: 32, learning_rate: 0.0003, weight_decay: 0.0001, epochs: 80,
      text_speaker_weight: 1.0, audio_speaker_weight: 3.0, face_speaker_weight: 0.0, class_weights: balanced}
    m3net: {width: 512, dropout: 0.5, batch_size: 16, learning_rate: 0.0001, epochs: 80, frequency_layers: 4,
      class_weights: balanced}
    dialogue_rnn: {width: 500, emotion_width: 300, attention: plain, batch_size: 30, learning_rate: 0.0001, epochs: 60,
      class_weights: balanced}
    dialogue_gcn: {speakers: 2, attention: tanh, batch_size: 32, learning_rate: 0.0003, epochs: 60, class_weights: balanced}
    dialogue_crn: {lstm_layers: 2, situation_turns: 3, speaker_turns: 0, batch_size: 32, learning_rate: 0.0001,
      epochs: 100, class_weights: balanced}
    mmgcn: {batch_size: 16, learning_rate: 0.0003, epochs: 60, class_weights: balanced}
  mosei:
    model_defaults: {class_weights: root_balanced}
    dmhg_leds: {width: 256, depth: 2, dropout: 0.4, batch_size: 32, learning_rate: 0.0005, epochs: 20,
      past_window: 5, future_window: 5, segment: 2, difference_weight: 1.0, graph_rate_share: 0.02}
    match: {width: 128, dropout: 0.5, batch_size: 16, learning_rate: 0.001, weight_decay: 0.001, epochs: 15}
    mlp: {width: 256, batch_size: 32, learning_rate: 0.0003, epochs: 30}
    mm_dfn: *mm_dfn
    m3net: {width: 512, dropout: 0.4, batch_size: 16, learning_rate: 0.0001, epochs: 15, frequency_layers: 3}
    dialogue_rnn: *dialogue_rnn
    dialogue_gcn: *dialogue_gcn
    dialogue_crn: *dialogue_crn
    mmgcn: {batch_size: 16, learning_rate: 0.001, weight_decay: 0, epochs: 60}

# If text.finetune is true, finetune.preset selects one of these. Its `finetune` section always
# applies. Its other sections apply only to the corpus that its `corpus` key names.
finetune_presets:
  context:
    finetune: {form: context, method: lora, frozen_share: 0.25, epochs: 4, batch_tokens: 512,
      lora_learning_rate: 0.0004}
  papers:
    finetune: {form: utterance, method: full, frozen_share: 0.0, epochs: 4, batch_tokens: 512,
      lora_learning_rate: 0.0004}
  meld_base: &meld_base
    corpus: meld
    finetune: {form: context, pooling: prompt, method: lora, frozen_share: 0.25, epochs: 4,
      batch_tokens: 768, lora_learning_rate: 0.0005}
    train: {seeds: 5}
    dmhg_leds: {width: 128, depth: 2, epochs: 4}
    match: {width: 128, epochs: 4}
    mlp: {epochs: 6}
    mm_dfn: {depth: 16, epochs: 6}
    m3net: {epochs: 6}
    dialogue_rnn: {epochs: 6}
    dialogue_gcn: {learning_rate: 0.001, epochs: 8}
    dialogue_crn: {learning_rate: 0.001, epochs: 6}
    mmgcn: {epochs: 6}
  meld_large:
    <<: *meld_base
    finetune: {form: context, pooling: prompt, method: lora, frozen_share: 0.5, epochs: 3,
      batch_tokens: 768, lora_learning_rate: 0.0003}

# docs/experiments.md explains these keys. The first variant is the baseline for comparisons.
studies:
  dmhg_leds_ablation:
    models: [dmhg_leds]
    set: &no_stacking [train.mix=false] # the papers evaluate the network without stacking
    variants:
      A1 full model: []
      A2 one graph rule: [dmhg_leds.audio_edges=window, dmhg_leds.face_edges=window]
      A3 no LEDS: [dmhg_leds.difference_weight=0]
      # The presets' graph learning rate is tuned for Chebyshev-KAN, so other transforms search it.
      A4 MLP: {set: [dmhg_leds.transform=mlp], grid: &lr_grid {dmhg_leds.graph_rate_share: [0.02, 0.15, 1.0]}}
      A5 Transformer-FFN: {set: [dmhg_leds.transform=transformer_ffn], grid: *lr_grid}
      A6 FourierKAN: {set: [dmhg_leds.transform=fourier_kan], grid: *lr_grid}
      B2 text fully connected: [dmhg_leds.text_edges=full]
      B3 face fully connected: [dmhg_leds.face_edges=full]
      B4 audio fully connected: [dmhg_leds.audio_edges=full]
      B5 no cross-modal edges: [dmhg_leds.cross_modal_edges=false]
    tsne: [A1 full model, A2 one graph rule, A3 no LEDS, A4 MLP]
  dmhg_leds_repairs:
    models: [dmhg_leds]
    set: *no_stacking
    variants:
      default: []
      as published: # the published learning rate is unknown
        set: [dmhg_leds.graph_rate_share=1, train.average_weights=false, train.text_swap=0,
          train.class_weights=none]
        grid: {dmhg_leds.learning_rate: [0.00007, 0.0002, 0.0005]}
      entropy over log d: [dmhg_leds.gate=normalised_entropy]
      no gate: [dmhg_leds.gate=none]
      interaction head: [dmhg_leds.pair_head=interaction]
  dmhg_leds_sensitivity:
    models: [dmhg_leds]
    set: *no_stacking
    sweep:
      - {set: [dmhg_leds.text_window], to: [2, 3, 4, 5, 6, 7, 8]}
      - {set: [dmhg_leds.similarity_threshold], to: [0.1, 0.2, 0.3, 0.4, 0.5]}
      - {set: [dmhg_leds.past_window, dmhg_leds.future_window], to: [1, 3, 5, 10, 20, 30, 40]}
      - {set: [dmhg_leds.segment], to: [2, 3, 5, 10, 19, -1]}
      - {set: [dmhg_leds.difference_weight], to: [0.2, 0.4, 0.6, 0.8, 1.0]}
      - {set: [dmhg_leds.order], to: [1, 3, 5, 7, 9]}
      - {set: [dmhg_leds.depth], to: [1, 2, 3, 5, 7]}
  match_ablation:
    models: [match]
    set: *no_stacking
    variants:
      full model: []
      no entity calibration: [match.calibrate=false]
      no hypergraph fusion: [match.hypergraph_fusion=false]
      no line graph: [match.line_graph=false]
      no hyperedge alignment: [match.hyperedge_alignment=0]
      no graph alignment: [match.graph_alignment=0]
  match_readings:
    models: [match]
    set: *no_stacking
    variants:
      default: []
      no residual: [calibration.residual=false]
      positives by label: [calibration.positives=label]
      positives by speaker: [calibration.positives=speaker]
      concatenated projections: [calibration.combine=concatenate]
      branches in series: [match.line_graph_source=hypergraph]
      classifier without input: [match.classify_input=false]
  match_sensitivity:
    models: [match]
    set: *no_stacking
    sweep:
      - {set: [calibration.weight], to: [0.01, 0.05, 0.1, 0.5, 1.0]}
      - {set: [match.hyperedge_alignment], to: [0.01, 0.05, 0.1, 0.5, 1.0]}
      - {set: [match.graph_alignment], to: [0.01, 0.05, 0.1, 0.5, 1.0]}
      - {set: [match.hypergraph_layers], to: [1, 2, 3, 4]}
      - {set: [match.line_graph_layers], to: [1, 2, 3, 4]}
  calibrated_baselines:
    models: [mm_dfn, m3net]
    set: *no_stacking
    variants:
      without calibration: []
      with calibration: [mm_dfn.calibrate=true, m3net.calibrate=true]
  modalities:
    models: [dmhg_leds, match, mlp, mm_dfn, m3net]
    variants:
      all three: []
      text and audio: ["train.modalities=[text, audio]"]
      text and face: ["train.modalities=[text, face]"]
      audio and face: ["train.modalities=[audio, face]"]
      text: ["train.modalities=[text]"]
      audio: ["train.modalities=[audio]"]
      face: ["train.modalities=[face]"]
