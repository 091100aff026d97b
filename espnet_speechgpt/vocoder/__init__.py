"""The unit HiFi-GAN and its duration predictor."""
