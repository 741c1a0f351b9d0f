// Package fullimage owns the image with the large programs, such as LibreOffice
// and Chromium: which code needs it, and building it at first need.
package fullimage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/keep"
)

const (
	buildTimeout = time.Hour
	// retryAfter keeps a host that cannot build the image from trying in every run.
	retryAfter    = 5 * time.Minute
	progressEvery = 5 * time.Second
	// trustFor is how long the image is assumed to exist after it was seen, which spares most runs a call to the engine.
	trustFor = 3 * time.Second
	// keptLogBytes is how much of the end of a build's output is kept.
	keptLogBytes = 4 << 10
)

// Options configure a Provider.
type Options struct {
	Name string
	// Revision is sandbox.Backend's.
	Revision func(ctx context.Context, image string) (string, error)
	// Build makes the image. Nil means that only the operator does.
	Build func(ctx context.Context, log io.Writer) error
	Log   *zap.Logger
}

// Provider finds the image, or builds it. It is safe for concurrent use.
type Provider struct {
	options  Options
	lifetime context.Context // a build outlives the call that began it
	end      context.CancelFunc
	building sync.WaitGroup

	mu     sync.Mutex
	seenAt time.Time
	latest *build
}

// New returns a provider, which must be closed.
func New(options Options) *Provider {
	p := &Provider{options: options}
	p.lifetime, p.end = context.WithCancel(context.Background())
	return p
}

// Close ends a build in progress, and waits for it.
func (p *Provider) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.building.Wait()
}

// Name returns the image's name.
func (p *Provider) Name() string { return p.options.Name }

// Builds reports whether [Provider.Ensure] can build the image.
func (p *Provider) Builds() bool { return p.options.Build != nil }

// Find returns fault.ImageMissing if the engine lacks the image.
func (p *Provider) Find(ctx context.Context) error {
	p.mu.Lock()
	trusted := time.Since(p.seenAt) < trustFor
	p.mu.Unlock()
	if trusted {
		return nil
	}
	if _, err := p.options.Revision(ctx, p.options.Name); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seenAt = time.Now()
	return nil
}

// Ensure is [Provider.Find], but builds an image that is missing. Callers share
// one build, which goes on if they leave. Its failure is fault.BuildFailed.
// Progress may be nil, and reason names what the caller needs the image for.
func (p *Provider) Ensure(ctx context.Context, reason string, progress func(line string)) error {
	if err := p.Find(ctx); !errors.Is(err, fault.ImageMissing) || !p.Builds() {
		return err
	}
	b, err := p.join()
	if err != nil {
		return err
	}
	if progress == nil {
		progress = func(string) {}
	}
	progress(fmt.Sprintf("building the image %s, for %s: that takes some minutes, once, and goes on if this call ends",
		p.Name(), reason))
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for {
		select {
		case <-b.done:
			return b.err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			progress(fmt.Sprintf("%s, after %s: %.200s",
				p.Name(), time.Since(b.began).Round(time.Second), b.lastLines(1)))
		}
	}
}

// join returns the build in progress, or starts one.
func (p *Provider) join() (*build, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return nil, fault.New(fault.ShuttingDown, "the daemon is stopping")
	}
	if b := p.latest; b != nil && b.ended.IsZero() {
		return b, nil
	} else if b != nil && b.err != nil && time.Since(b.ended) < retryAfter {
		return nil, b.err
	}
	p.latest = &build{began: time.Now(), done: make(chan struct{}), output: keep.Tail{Limit: keptLogBytes}}
	b := p.latest
	p.building.Go(func() { p.run(b) })
	return b, nil
}

func (p *Provider) run(b *build) {
	ctx, cancel := context.WithTimeout(p.lifetime, buildTimeout)
	defer cancel()
	log := p.options.Log.With(zap.String("image", p.Name()))
	log.Info("building an image that a skill needs")
	err := p.options.Build(ctx, b)
	switch {
	case err == nil:
		log.Info("built the image", zap.Duration("took", time.Since(b.began)))
	case p.lifetime.Err() != nil:
		err = fault.New(fault.ShuttingDown, "the daemon stopped while it built %s", p.Name())
	default:
		log.Error("the image could not be built", zap.Error(err), zap.String("output", b.lastLines(20)))
		why := strings.TrimSpace(err.Error() + " " + b.lastLines(1))
		err = fault.New(fault.BuildFailed, "%s could not be built: %s", p.Name(), why)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b.err, b.ended = err, time.Now()
	close(b.done)
}

// build is one attempt, and takes its output.
type build struct {
	began time.Time
	done  chan struct{}
	// The provider's lock guards these two until done is closed.
	ended time.Time
	err   error

	mu     sync.Mutex
	output keep.Tail
}

func (b *build) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.output.Write(p)
}

func (b *build) lastLines(n int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	lines := strings.Split(string(bytes.TrimSpace(b.output.Bytes())), "\n")
	return strings.ToValidUTF8(strings.Join(lines[max(0, len(lines)-n):], "\n"), "")
}
