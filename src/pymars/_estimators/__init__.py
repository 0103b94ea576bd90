"""The scikit-learn estimators. They check options and delegate."""
