name: hf
about: A Hugging Face classifier for text or images, by model.name or from a folder
backbone: sentence-transformers/all-MiniLM-L6-v2
length: 128
size: auto
lora: null
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
