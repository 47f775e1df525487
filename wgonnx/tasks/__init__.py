"""Chat, transcription and embeddings from a model's name. All are clients of `Session`.

repository, hub, naming    where a model's files are, and which of them is meant
files, tokenizer, sound    what users and publishers save, read by the field's libraries
graphs                     small graphs of our own, and additions to a model's
wiring, decoder            the inputs of a decoder, and the steps that fill its cache
language                   `LanguageModel`, with template, sampling and reply
transcriber                `Transcriber`, with spectrogram, whisper and transcript
embedder                   `Embedder`, with pooling
"""
