"""What is trained on: decoded images, their split, batches, and a teacher's lessons."""
