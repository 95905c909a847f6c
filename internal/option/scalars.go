package option

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// EitherList reads a list of columns and its opposite, of which one may be given.
func (s *Section) EitherList(listKey, exceptKey string) (list, except []string) {
	chosen := s.Get(listKey)
	excepted := s.Get(exceptKey)
	if chosen.Given() && excepted.Given() {
		s.Document.Report(max(chosen.Line, excepted.Line), fmt.Sprintf("%s and %s are both given", listKey, exceptKey),
			"keep one of them")
	}
	return ColumnNames(chosen.SomeItems()), ColumnNames(excepted.Items())
}

// ColumnNames keeps the difference between no list and an empty one.
func ColumnNames(items []Value) []string {
	if items == nil {
		return nil
	}
	names := []string{}
	for _, v := range items {
		name, ok := v.Text()
		if ok && slices.Contains(names, name) {
			v.Refuse("is in the list twice", "remove one of them")
		}
		names = append(names, name)
	}
	return names
}

// LongDuration is time.ParseDuration with days, weeks and years of 365 days in front, as in 1d12h.
func LongDuration(text string) (time.Duration, bool) {
	const day = 24 * time.Hour
	groups := regexp.MustCompile(`^(?:(\d+)y)?(?:(\d+)w)?(?:(\d+)d)?(\d.*)?$`).FindStringSubmatch(text)
	if groups == nil {
		return 0, false
	}
	total, err := time.ParseDuration(cmp.Or(groups[4], "0s"))
	if err != nil {
		return 0, false
	}
	for i, unit := range []time.Duration{365 * day, 7 * day, day} {
		count, err := strconv.ParseInt(cmp.Or(groups[i+1], "0"), 10, 64)
		if err != nil || count > int64((math.MaxInt64-total)/unit) {
			return 0, false
		}
		total += time.Duration(count) * unit
	}
	return total, true
}

// OptionalChoice is choice for an option that has no default.
func (v Value) OptionalChoice(choices ...string) string {
	if !v.Given() {
		return ""
	}
	return v.Choice(choices...)
}

// RefuseGiven reports each of some values that the file gives.
func RefuseGiven(problem, fix string, values ...Value) {
	for _, v := range values {
		if v.Given() {
			v.Report(v.Key+" "+problem, fix)
		}
	}
}

// HTTPURL reads the address of a web service, which may hold no password and no query.
func (v Value) HTTPURL() string {
	text, ok := v.Text()
	if u, err := url.Parse(text); ok && (err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" ||
		u.Scheme != "http" && u.Scheme != "https") {
		v.Report(v.Key+" must be an http:// or https:// URL, with no password and no query",
			"write it as https://catalog.example.com")
	}
	return text
}

// IsScalar reports whether the file gives a single value, and not a list or a mapping.
func (v Value) IsScalar() bool { return v.Given() && v.Node.Kind == ScalarNode }

// Size reads a number of bytes, such as 512MiB.
func (v Value) Size(fallback int64, least uint64) int64 {
	text, ok := v.Text()
	if !ok {
		return fallback
	}
	// ParseBytes drops commas, and would read 1,5GiB as 15.
	size, err := humanize.ParseBytes(text)
	switch {
	case err != nil || size > math.MaxInt64 || strings.Contains(text, ","):
		v.Refuse("is not a size", "write it as 512MiB or 1.5GiB")
	case size < least:
		spelled := fmt.Sprintf("%dMiB", least>>20)
		if least < 1<<20 {
			spelled = fmt.Sprintf("%dKiB", least>>10)
		}
		v.Refuse("is less than "+spelled, "give at least "+spelled+", with the unit")
	}
	return int64(size)
}

// ReadSection reads a mapping, and reports its unknown keys. It returns nil where the file gives none.
func ReadSection[T any](v Value, read func(*Section) T) *T {
	if !v.Given() {
		return nil
	}
	s := v.Section()
	defer s.Finish()
	return new(read(s))
}

// Duration is zero where the key is absent.
func (v Value) Duration(least time.Duration) time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	text, ok := v.Text()
	if !ok || text == "0" && least == 0 {
		return 0
	}
	span, ok := LongDuration(text)
	if !ok || span < least || span > longest || span%time.Microsecond != 0 {
		v.Refuse(fmt.Sprintf("is not a duration from %s to 100y, with its unit", least),
			"write it as 500ms, 10s, 5m, 1h or 7d")
		return least
	}
	return span
}
