from hypothesis import settings

settings.register_profile("fuzz", settings.get_profile("thorough"), max_examples=150)
