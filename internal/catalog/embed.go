package catalog

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/skillstore"
)

const (
	// embedPoll is how often the sets are looked at, which also gathers a burst of installs.
	embedPoll    = time.Second
	batchTimeout = time.Minute
	maxEmbedWait = 5 * time.Minute
)

// backlog is the skills of one set that have no vector yet.
type backlog struct {
	owner    string
	set      *skillstore.Set
	snapshot *skillstore.Snapshot
	missing  []*skillstore.Version
	// batch doubles with each success. After a failure it is one, and the skills that
	// failed go last, so one that the endpoint refuses holds up no other for long.
	batch int
	// pause doubles with each failure in a row.
	pause   time.Duration
	retryAt time.Time
}

// embedSkills gives every skill that a model may see its vector, until ctx ends. It makes
// one request at a time, and the sets take turns, so a large one does not starve the rest.
func (c *Catalog) embedSkills(ctx context.Context) {
	bySet := map[*skillstore.Set]*backlog{}
	for ctx.Err() == nil {
		var due []*backlog
		for _, owner := range c.policy().Owners() {
			v, err := c.uncheckedView(owner.Name)
			if err != nil {
				continue // Each of the owner's calls reports it.
			}
			for _, set := range []*skillstore.Set{v.served().Set, v.own().Set} {
				if bySet[set] == nil {
					bySet[set] = &backlog{owner: owner.Name, set: set, batch: 1}
				}
				b := bySet[set]
				if c.refill(ctx, b); len(b.missing) > 0 && !time.Now().Before(b.retryAt) {
					due = append(due, b)
				}
			}
		}
		for _, b := range due {
			c.embedBatch(ctx, b)
		}
		if len(due) == 0 {
			wait.Within(embedPoll, ctx.Done())
		}
	}
}

// refill brings a backlog up to date with its set: it drops the vectors that no skill needs, loads those
// that are stored, and lists the skills that still lack one.
func (c *Catalog) refill(ctx context.Context, b *backlog) {
	snapshot := b.set.Snapshot()
	if snapshot == b.snapshot {
		return
	}
	wasMissing := map[*skillstore.Version]bool{}
	for _, version := range b.missing {
		wasMissing[version] = true
	}
	b.snapshot, b.missing, b.pause, b.retryAt = snapshot, nil, 0, time.Time{}
	held, kept := c.vectors.of(b.set), setVectors{}
	var older []*skillstore.Version
	for _, entry := range snapshot.Entries {
		version := entry.Current()
		if version == nil || version.HiddenFromModel || ctx.Err() != nil {
			continue
		}
		vector, found := held[version.Name]
		if found = found && vector.digest == version.Digest; !found && !wasMissing[version] {
			// One that cannot be read is embedded again.
			vector.Vector, found, _ = c.storedVectors.Get(c.vectorKey(b.owner, version))
		}
		switch {
		case found:
			kept[version.Name] = versionVector{version.Digest, vector.Vector}
		case wasMissing[version]:
			older = append(older, version)
		default:
			b.missing = append(b.missing, version)
		}
	}
	// New skills go first, since the endpoint may have refused the others.
	b.missing = append(b.missing, older...)
	c.vectors.replace(b.set, kept)
}

func (c *Catalog) embedBatch(ctx context.Context, b *backlog) {
	versions := slices.Clone(b.missing[:min(b.batch, len(b.missing))])
	b.missing = b.missing[len(versions):]
	texts, keys := make([]string, len(versions)), make([]embedding.Key, len(versions))
	for i, version := range versions {
		texts[i] = embedding.SkillText(version.Name, summary(version), c.body(version))
		keys[i] = c.vectorKey(b.owner, version)
	}
	bounded, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	made, err := c.embeddings.Embed(bounded, texts)
	if err == nil {
		b.batch, b.pause = min(2*b.batch, embedding.MaxBatch), 0
		err = c.storedVectors.Put(ctx, keys, made)
		c.vectors.add(b.set, versions, made)
	} else {
		b.missing = append(b.missing, versions...)
		b.batch, b.pause = 1, min(max(2*b.pause, embedPoll), maxEmbedWait)
		b.retryAt = time.Now().Add(b.pause)
	}
	log := c.log.With(zap.String("tenant", b.owner))
	switch {
	case ctx.Err() != nil:
	case err != nil:
		log.Warn("skills could not be embedded", zap.Int("left", len(b.missing)), zap.Error(err))
	case len(b.missing) == 0:
		log.Info("skills are embedded", zap.Int("skills", len(c.vectors.of(b.set))))
	}
}
