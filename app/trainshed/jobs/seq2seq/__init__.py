"""An encoder-decoder with attention, for chatbots and translators."""
