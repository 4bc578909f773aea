"""The scheduler whose nodes bid for pods, as it runs once it is trained."""
