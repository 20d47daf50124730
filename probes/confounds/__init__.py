"""The confound audit: which of two variables does a probe follow where they conflict?"""
