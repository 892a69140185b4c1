"""The Hydra command line. It never imports scikit-learn."""
