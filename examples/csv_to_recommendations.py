"""From a CSV of answers to what one student should practise next.

    python examples/csv_to_recommendations.py [answers.csv]

The file needs the columns user_id, question_id and correct. Without one, a school is simulated.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import goodfast

with tempfile.TemporaryDirectory() as folder:
    if len(sys.argv) > 1:
        csv = Path(sys.argv[1])
    else:
        csv = Path(folder) / "answers.csv"
        goodfast.simulate(students=100, answers=30).to_csv(csv, index=False)

    # Few epochs, to finish in seconds. Leave `epochs` out to train until the model stops improving.
    goodfast.KnowledgeTracer(epochs=3, progress=False).fit(csv).save(Path(folder) / "model")
    tracer = goodfast.KnowledgeTracer.load(Path(folder) / "model")
    answers = pd.read_csv(csv, dtype={"user_id": str, "question_id": str})

name = answers.user_id[0]
student = tracer.student(answers[answers.user_id == name])
weakest = student.mastery().idxmin()
print(f"{name} is weakest at {weakest}. Questions with a chance of success nearest 70%:")
print(student.recommend(3, concept=weakest).to_string(index=False))
