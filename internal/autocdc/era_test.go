package autocdc

import (
	"strconv"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/record"
)

func TestChangedOptionsNeitherEraseNorCarryOnWhatAFeedHadStored(t *testing.T) {
	leaveOut := func(o *Options) { o.Stored.Except = []string{"seq", "b"} }
	masked := func(o *Options) { o.Masks.Columns = map[string]string{"b": "hmac"} }
	maskedBefore := func(o *Options) { o.MasksBefore.Columns = map[string]string{"b": "hmac"} }
	untrack := func(o *Options) { o.Tracked.Except = []string{"b"} }
	const three, asTheyWere = "1,1@10 1,2@20 1,3@30", "1 1 1 [10,20)|1 1 2 [20,30)|1 1 3 [30,NULL)"
	store, schema := newStore(t), schemaOf("t", "id", "a", "b", "seq")
	for name, c := range map[string]struct {
		change              func(*Options)
		before, after, want string
	}{
		"left out, and repeated":  {leaveOut, three, three, asTheyWere},
		"masked, and repeated":    {masked, three, "1,7@10 1,8@20 1,9@30", asTheyWere},
		"left out, and corrected": {leaveOut, three, "2,2@20", "1 1 1 [10,20)|1 2 2 [20,30)|1 1 3 [30,NULL)"},
		"untracked, and late":     {untrack, three, "1,1@15 1,2@25", asTheyWere},
		"untracked from then on":  {untrack, three, "1,4@40", "1 1 1 [10,20)|1 1 2 [20,30)|1 1 4 [30,NULL)"},
		"left out, and inherited": {leaveOut, "1,1@10", "2,5@20", "1 1 1 [10,20)|1 2 NULL [20,NULL)"},
		"masked, and inherited":   {masked, "1,1@10", "2,0@20 0,7@30 3,0@40", "1 1 1 [10,20)|1 2 NULL [20,30)|1 2 7 [30,40)|1 3 7 [40,NULL)"},
		"masked before steps":     {maskedBefore, "1,1@10", "2,0@20", "1 1 1 [10,20)|1 2 NULL [20,NULL)"},
		"left out, and late":      {leaveOut, "1,1@10 2,0@30", "3,0@20", "1 1 1 [10,20)|1 3 NULL [20,30)|1 2 1 [30,NULL)"},
		"nothing changed":         {func(*Options) {}, "1,1@10", "2,0@20", "1 1 1 [10,20)|1 2 1 [20,NULL)"},
	} {
		r := newRig(t, store, Options{SCDType: 2, Stored: Columns{Except: []string{"seq"}}, Feed: &Feed{Keys: []string{"id"}, SequenceBy: []string{"seq"}, IgnoreNullUpdates: true}})
		send := func(events string) {
			for event := range strings.FieldsSeq(events) {
				values := []int{1}
				for text := range strings.SplitSeq(strings.Replace(event, "@", ",", 1), ",") {
					n, _ := strconv.Atoi(text)
					values = append(values, n)
				}
				must(t, r.restart())
				must(t, r.next([]record.Change{fed(schema, record.Insert, numbers(values...))}))
			}
		}
		send(c.before)
		c.change(&r.options)
		send(c.after)
		r.expect(schema.Name, strings.Split(c.want, "|"), name)
	}
}
