package dataflow

import "math"

// tournament finds the shard whose next span comes first. Of two that tie, the earlier shard wins.
type tournament struct {
	shards []*shard
	next   [shardCount]order
	best   [2 * shardCount]uint8 // a binary tree of shards' places, with its root at 1
}

// afterAll is the order of a shard that has no span left.
var afterAll = order{mark: math.MaxInt64, index: math.MaxInt}

// newTournament takes at least one shard.
func newTournament(shards []*shard) *tournament {
	t := &tournament{shards: shards}
	for i := range shardCount {
		t.best[shardCount+i] = uint8(i)
		t.look(i)
	}
	for at := shardCount - 1; at > 0; at-- {
		t.play(at)
	}
	return t
}

func (t *tournament) winner() *shard { return t.shards[t.best[1]] }

// replay follows a change of the winner's spans.
func (t *tournament) replay() {
	i := int(t.best[1])
	t.look(i)
	for at := (shardCount + i) / 2; at > 0; at /= 2 {
		t.play(at)
	}
}

func (t *tournament) look(i int) {
	if t.next[i] = afterAll; i < len(t.shards) && len(t.shards[i].spans) > 0 {
		t.next[i] = t.shards[i].spans[0].order
	}
}

func (t *tournament) play(at int) {
	left, right := t.best[2*at], t.best[2*at+1]
	if a, b := t.next[left], t.next[right]; b.mark < a.mark || b.mark == a.mark && b.index < a.index {
		left = right
	}
	t.best[at] = left
}
