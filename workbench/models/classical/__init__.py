"""Naive Bayes, passive-aggressive and SVM classifiers on term counts, with bagging and boosting."""
