package objectstore

import "time"

// Hurry lowers a bucket's bounds, so that a test reaches them.
func Hurry(store Store, maxStall time.Duration, partBytes int64) {
	store.(*bucket).maxStall, store.(*bucket).partBytes = maxStall, partBytes
}
