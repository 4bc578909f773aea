"""The program that each job runs. It gets its pod as data, and needs only the standard library."""
