"""A real model and a real index, end to end. `scripts/real-model` runs it."""

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
URL_VARIABLE = "REAL_MODEL_URL"
SEARCHES = "searches.txt"  # a line for each search, so that the count does not rest on the log
