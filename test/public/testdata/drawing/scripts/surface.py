import skia

print(skia.Surface(4, 3).width())
