"""Predict questions that nobody has answered yet, from an embedding of their text.

    pip install sentence-transformers
    python question_text.py answers.csv questions.csv

The second file has the columns question_id and text.
"""

import sys

import pandas as pd
from sentence_transformers import SentenceTransformer

import goodfast

answers, questions = sys.argv[1], pd.read_csv(sys.argv[2], dtype=str, keep_default_na=False)
vectors = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(questions.text.tolist())
table = pd.DataFrame(vectors).add_prefix("text ").assign(question_id=questions.question_id)

models = {
    "without text": goodfast.KnowledgeTracer(progress=False),
    "with text": goodfast.KnowledgeTracer(questions=table, progress=False),
}
print(goodfast.compare(models, answers, split=goodfast.splits.NewQuestions(0.2), seeds=1).to_markdown())
