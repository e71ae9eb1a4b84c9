family: transformer
dim: 128
dim_feedforward: 256
heads: 4
encoder_layers: 4
decoder_layers: 4
