"""A tutor that picks each question from the answers so far, and picks up where it left off."""

import json
import random

import goodfast

# Few epochs, to finish in seconds. Leave `epochs` out to train until the model stops improving.
tracer = goodfast.KnowledgeTracer(epochs=3, progress=False).fit(goodfast.simulate(students=100, answers=30))
dice = random.Random(0)


def ask(question):
    """Your app shows the question here. This pupil gets nine in ten right."""
    return dice.random() < 0.9


student = tracer.student()
print(f"Mean mastery before: {student.mastery().mean():.2f}")
for _ in range(12):
    choice = student.recommend(1, target=0.7, exclude_seen=True).iloc[0]
    correct = ask(choice.question_id)
    student.observe(choice.question_id, correct)
    outcome = "right" if correct else "wrong"
    print(f"{choice.question_id:>5} {choice.concept_id:<12} expected {choice.probability:.0%}, {outcome}")

saved = json.dumps(student.state())  # keep this in your database between lessons
student = tracer.load_student(json.loads(saved))
print(f"Mean mastery after: {student.mastery().mean():.2f}")
