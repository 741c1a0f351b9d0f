package replica

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
)

const (
	// maxAskBytes bounds a question, and an answer.
	maxAskBytes   = 64 << 20
	surveyTimeout = 3 * time.Second
)

// Topic is a kind of question that one replica asks another, with the type of its answer. Both travel
// as JSON between releases, so they may only grow. Asking twice must do no harm.
type Topic[Question, Answer any] string

// reply is an answer or a refusal.
type reply[Answer any] struct {
	Answer  Answer       `json:"answer"`
	Reason  fault.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
}

// Serve has a group answer its peers' questions.
func (t Topic[Question, Answer]) Serve(g *Group, answer func(context.Context, Question) (Answer, error)) {
	if g == nil {
		return
	}
	g.routes.HandleFunc("POST /ask/"+string(t), func(w http.ResponseWriter, r *http.Request) {
		var (
			question Question
			sent     reply[Answer]
		)
		err := json.NewDecoder(io.LimitReader(r.Body, maxAskBytes)).Decode(&question)
		if err == nil {
			sent.Answer, err = answer(r.Context(), question)
		}
		if known, ok := errors.AsType[*fault.Error](err); ok {
			sent.Reason, sent.Message = known.Reason, known.Message
		} else if err != nil {
			g.options.Log.Warn("another replica got no answer", zap.String("topic", string(t)), zap.Error(err))
			sent.Reason, sent.Message = fault.Internal, "skilld failed: the cause is in the log of replica "+g.Self().ID
		}
		_ = json.NewEncoder(w).Encode(sent) // It fails only if the peer has gone.
	})
}

// Ask sends a question to one peer. If target names a resource, the peer answers only if it holds that
// resource or can claim it, and otherwise the error is ErrElsewhere.
func (t Topic[Question, Answer]) Ask(ctx context.Context, p *Peer, target Target, question Question) (Answer, error) {
	var got reply[Answer]
	body, err := json.Marshal(question)
	if err != nil {
		return got.Answer, err
	}
	url := "http://replica/ask/" + string(t)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return got.Answer, err
	}
	response, err := p.roundTrip(request, envelope{Target: target})
	if err != nil {
		return got.Answer, err
	}
	defer response.Body.Close()
	// A peer of an older release may not know the topic. That counts as an empty answer.
	if response.StatusCode == http.StatusNotFound {
		return got.Answer, nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAskBytes)).Decode(&got); err != nil {
		return got.Answer, p.Unreachable(err)
	}
	if got.Reason != "" {
		return got.Answer, fault.New(got.Reason, "%s", got.Message)
	}
	return got.Answer, nil
}

// Response is what became of a question to one peer.
type Response[Answer any] struct {
	Member
	Answer Answer
	Err    error
}

// Survey asks every peer once, and waits only briefly for one that does not answer.
func (t Topic[Question, Answer]) Survey(ctx context.Context, g *Group, question Question) []Response[Answer] {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return eachPeer(g, func(peer *Peer) (Answer, error) { return t.Ask(ctx, peer, Target{}, question) })
}

// Insist asks every peer, and asks again until that peer has answered or has left the group.
func (t Topic[Question, Answer]) Insist(ctx context.Context, g *Group, question Question) error {
	responses := eachPeer(g, func(peer *Peer) (answer Answer, err error) {
		err = persist(ctx, func() (err error) {
			if answer, err = t.Ask(ctx, peer, Target{}, question); peer.present.Err() != nil {
				return nil
			}
			return err
		})
		return answer, err
	})
	for _, response := range responses {
		if response.Err != nil {
			return fmt.Errorf("ask replica %s: %w", response.ID, response.Err)
		}
	}
	return nil
}

func eachPeer[Answer any](g *Group, ask func(*Peer) (Answer, error)) []Response[Answer] {
	peers := g.Peers()
	responses := make([]Response[Answer], len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() {
			answer, err := ask(peer)
			responses[i] = Response[Answer]{peer.Member, answer, err}
		})
	}
	asking.Wait()
	return responses
}
