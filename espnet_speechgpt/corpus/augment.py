"""A recording as another speaker, room and microphone might have given it."""

import numpy as np
import soxr

from espnet_speechgpt.corpus.audio import MIN_SAMPLES, SAMPLE_RATE

SPEED = 1.22  # at most this much faster or slower, which moves pitch and formants with it
REVERBERATION, NOISE, TELEPHONE, CUT_CLOSE = 0.4, 0.7, 0.4, 0.5  # how often each is applied
DECAY_SECONDS, DIRECT_DB, SIGNAL_DB = (0.1, 0.6), (0, 15), (12, 45)
MAX_PAUSE_SECONDS, EQUALISER_DB = 0.3, 5
CUT_DB = (18, 35)  # below the loudest moment, where a recorder may take speech to start and end
MAX_CUT_SECONDS = 0.1  # of the speech itself: a weak sound may go, but never a quiet word


def varied(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    samples = soxr.resample(samples, SAMPLE_RATE * SPEED ** rng.uniform(-1, 1), SAMPLE_RATE)
    samples = np.pad(samples, (0, max(0, MIN_SAMPLES - len(samples))))
    level = samples.std()
    pauses = rng.uniform(-MAX_PAUSE_SECONDS, MAX_PAUSE_SECONDS, 2).clip(0) * SAMPLE_RATE
    samples = np.pad(samples, pauses.astype(int))
    speech = _loud_part(samples, max(CUT_DB))
    if rng.random() < REVERBERATION:
        samples = _in_a_room(samples, rng)
    if rng.random() < NOISE:
        samples = samples + noise(len(samples), rng) * level * _gain(-rng.uniform(*SIGNAL_DB))
    samples = _through_a_microphone(samples, rng)
    if rng.random() < CUT_CLOSE:
        samples = _cut_close(samples, speech, rng)
    return (samples * rng.uniform(0.05, 0.9) / max(np.abs(samples).max(), 1e-9)).astype(np.float32)


def noise(length: int, rng: np.random.Generator) -> np.ndarray:
    """Noise of unit power, and of any colour from white to brown."""
    hertz = np.fft.rfftfreq(size := _fast_size(length), 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(rng.normal(size=size)) / (hertz + 50) ** rng.uniform(0, 1)
    samples = np.fft.irfft(spectrum)[:length]
    return samples / samples.std()


def _in_a_room(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convolve with a synthetic impulse response: noise that decays by 60 dB."""
    length = int(rng.uniform(*DECAY_SECONDS) * SAMPLE_RATE)
    response = rng.normal(size=length) * _gain(np.linspace(0, -60, length))
    response *= _gain(-rng.uniform(*DIRECT_DB)) / np.linalg.norm(response)
    response[0] = 1
    size = _fast_size(len(samples) + length)
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)]


def _through_a_microphone(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hertz = np.fft.rfftfreq(size := _fast_size(len(samples) + 512), 1 / SAMPLE_RATE)
    bands = [0, 200, 500, 1000, 2000, 4000, 8000]
    gains = _gain(np.interp(hertz, bands, rng.normal(0, EQUALISER_DB, len(bands))))
    if rng.random() < TELEPHONE:  # as if it had been sampled at 8 kHz
        gains *= np.interp(hertz, [rng.uniform(3300, 3800), 4000], [1, 0])
    return np.fft.irfft(np.fft.rfft(samples, size) * gains)[: len(samples)]


def _cut_close(samples: np.ndarray, speech: slice, rng: np.random.Generator) -> np.ndarray:
    loud, max_cut = _loud_part(samples, rng.uniform(*CUT_DB)), int(MAX_CUT_SECONDS * SAMPLE_RATE)
    first, last = min(loud.start, speech.start + max_cut), max(loud.stop, speech.stop - max_cut)
    return samples[first:last] if last - first > SAMPLE_RATE // 5 else samples


def _loud_part(samples: np.ndarray, decibels: float) -> slice:
    """The span from the first to the last moment within `decibels` of the loudest."""
    power = np.convolve(samples**2, np.ones(SAMPLE_RATE // 100), "same")
    return slice(*np.flatnonzero(power >= power.max() * _gain(-decibels) ** 2)[[0, -1]])


def _gain[T: (float, np.ndarray)](decibels: T) -> T:
    return 10 ** (decibels / 20)


def _fast_size(length: int) -> int:
    return 1 << length.bit_length()
