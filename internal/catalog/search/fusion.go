package search

// Similarity says how close in meaning a document is to the query, on any scale on
// which more is closer. It reports false for a document whose meaning is not known.
// The document is given as in a Hit.
type Similarity func(index int, name string) (float32, bool)

// fuse makes each score a weighted sum of words and meaning, each from 0 to 1.
//
// Models differ in how similar they find unrelated texts, so meaning is measured from
// the mean to the best similarity. A document with none is scored by its words alone.
//
// A query in another language matches a few bodies by chance. So words count in full only
// if names and descriptions use all the query's terms, or the best match is worth a rare word.
func (r *ranking) fuse(similarity Similarity, terms int) {
	type measured struct {
		*candidate
		similarity float32
	}
	known := make([]measured, 0, r.size)
	var sum float64
	var best float32
	top := r.top()
	strength := min(max(float32(r.termsInHeads)/float32(max(terms, 1)), top/r.gain(1)), 1)
	for _, p := range r.parts {
		for id := range p.candidates {
			c := &p.candidates[id]
			if !c.takesPart() {
				continue
			}
			if c.score > 0 {
				c.score /= top
			}
			if value, ok := similarity(p.position, p.documents[id].name); ok {
				if len(known) == 0 || value > best {
					best = value
				}
				known, sum = append(known, measured{c, value}), sum+float64(value)
			}
		}
	}
	mean := float32(sum / float64(max(len(known), 1)))
	for _, m := range known {
		meaning := float32(1)
		if best > mean {
			meaning = max(m.similarity-mean, 0) / (best - mean)
		}
		m.score = (1-r.Meaning)*strength*m.score + r.Meaning*meaning
	}
}
