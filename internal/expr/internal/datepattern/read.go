package datepattern

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Reading is what a text says. The fields that it lacks are those of 1970-01-01 00:00.
type Reading struct {
	Wall time.Time // The date and the time, as if they were in UTC.
	Zone string    // A name or an offset. It is empty where the text has none.
}

// field is a number that a text may give.
type field struct {
	value int
	given bool
}

const (
	yearField = iota
	monthField
	dayField
	dayOfYearField
	hourField
	hourOfHalfField
	afternoonField
	minuteField
	secondField
	nanosField
	fieldCount
)

// reader is the state of one reading. A copy of it is a place to go back to.
type reader struct {
	rest   string
	fields [fieldCount]field
	zone   string
}

// Read reports false for a text that does not fit the whole pattern, or is no date of the calendar.
func (p *Pattern) Read(text string) (Reading, bool) {
	r := reader{rest: text}
	if !r.elements(p.elements) || r.rest != "" {
		return Reading{}, false
	}
	wall, ok := r.resolve()
	return Reading{Wall: wall, Zone: r.zone}, ok
}

func (r *reader) elements(elements []element) bool {
	for i, e := range elements {
		if !r.element(e, elements[i+1:]) {
			return false
		}
	}
	return true
}

func (r *reader) element(e element, following []element) bool {
	switch {
	case e.optional != nil:
		if attempt := *r; attempt.elements(e.optional) {
			*r = attempt
		}
		return true
	case e.letter == 0:
		return r.skip(e.literal)
	case e.letter == 'y':
		return r.year(e, following)
	case e.isNumber():
		n, ok := r.number(e, following)
		return ok && r.setByLetter(e.letter, n)
	case e.letter == 'M' || e.letter == 'L':
		return r.monthName(e)
	case e.letter == 'a':
		return r.skip("AM") && r.set(afternoonField, 0) || r.skip("PM") && r.set(afternoonField, 1)
	case e.letter == 'S':
		digits := r.take(min(r.digitsAhead(), e.count))
		nanos, _ := strconv.Atoi((digits + "000000000")[:9])
		return digits != "" && r.set(nanosField, nanos)
	default:
		return r.zoneOf(e)
	}
}

func (r *reader) take(length int) string {
	taken := r.rest[:length]
	r.rest = r.rest[length:]
	return taken
}

func (r *reader) skip(text string) bool {
	if len(r.rest) < len(text) || !strings.EqualFold(r.rest[:len(text)], text) {
		return false
	}
	r.take(len(text))
	return true
}

// set reports false for a field that already has another value.
func (r *reader) set(place, value int) bool {
	old := r.fields[place]
	r.fields[place] = field{value: value, given: true}
	return !old.given || old.value == value
}

func (r *reader) digitsAhead() int { return len(r.rest) - len(strings.TrimLeft(r.rest, "0123456789")) }

func (e element) hasFixedWidth() bool {
	if e.letter == 'D' {
		return e.count == 3
	}
	return e.isNumber() && e.count == 2
}

// number reads digits. A field of any width leaves those that the fields of fixed width directly after it need.
func (r *reader) number(e element, following []element) (int, bool) {
	width := r.digitsAhead()
	if width < e.count {
		return 0, false
	}
	for _, next := range following {
		if !next.hasFixedWidth() {
			break
		}
		width -= next.count
	}
	if e.hasFixedWidth() || width < e.count {
		width = e.count
	}
	n, err := strconv.ParseInt(r.take(width), 10, 31)
	return int(n), err == nil
}

// year follows Java, where a year of four letters or more has a plus sign if and only if it has more digits than that.
func (r *reader) year(e element, following []element) bool {
	minus := e.count != 2 && r.skip("-")
	plus := !minus && e.count >= 4 && r.skip("+")
	before := len(r.rest)
	year, ok := r.number(e, following)
	isLong := before-len(r.rest) > e.count
	switch {
	case e.count == 2:
		year += 2000
	case minus:
		ok = ok && year != 0
		year = -year
	case e.count >= 4:
		ok = ok && plus == isLong
	}
	return ok && r.set(yearField, year)
}

func (r *reader) setByLetter(letter byte, n int) bool {
	switch letter {
	case 'M', 'L':
		return r.set(monthField, n)
	case 'd':
		return r.set(dayField, n)
	case 'D':
		return r.set(dayOfYearField, n)
	case 'H':
		return n <= 23 && r.set(hourField, n)
	case 'k':
		return 1 <= n && n <= 24 && r.set(hourField, n%24)
	case 'h':
		return 1 <= n && n <= 12 && r.set(hourOfHalfField, n%12)
	case 'K':
		return n <= 11 && r.set(hourOfHalfField, n)
	case 'm':
		return n <= 59 && r.set(minuteField, n)
	default:
		return n <= 59 && r.set(secondField, n)
	}
}

func (r *reader) monthName(e element) bool {
	for month := time.January; month <= time.December; month++ {
		name := month.String()
		if e.count == 3 {
			name = name[:3]
		}
		if r.skip(name) {
			return r.set(monthField, int(month))
		}
	}
	return false
}

var (
	zoneName = regexp.MustCompile(`^(?:(?:UTC|GMT|UT)?[+-]\d\d:\d\d|[A-Za-z][\w/+-]*)`)

	// offsetShapes are those of X and x, by their count.
	offsetShapes = [...]*regexp.Regexp{
		regexp.MustCompile(`^[+-]\d\d(?:\d\d)?`),
		regexp.MustCompile(`^[+-]\d{4}`),
		regexp.MustCompile(`^[+-]\d\d:\d\d`),
		regexp.MustCompile(`^[+-]\d{4}(?:\d\d)?`),
		regexp.MustCompile(`^[+-]\d\d:\d\d(?::\d\d)?`),
	}
	afterGMT = regexp.MustCompile(`^GMT(?:[+-]\d\d:\d\d(?::\d\d)?)?`)
)

func (r *reader) zoneOf(e element) bool {
	shape := offsetShapes[e.count-1]
	switch {
	case e.letter == 'V':
		shape = zoneName
	case e.zeroOffset() == "Z" && r.skip("Z"):
		r.zone = "Z"
		return true
	case e.letter == 'Z' && e.count == 4:
		shape = afterGMT
	case e.letter == 'Z' && e.count < 4:
		shape = offsetShapes[1]
	}
	r.zone = r.take(len(shape.FindString(r.rest)))
	return r.zone != ""
}

func (f field) or(otherwise int) int {
	if f.given {
		return f.value
	}
	return otherwise
}

func (f field) allows(value int) bool { return !f.given || f.value == value }

func (r *reader) resolve() (time.Time, bool) {
	f := r.fields
	year := f[yearField].or(1970)
	hour := f[hourField].or(f[afternoonField].value*12 + f[hourOfHalfField].value)
	month := f[monthField].or(1)
	day := f[dayField].or(1)
	if f[dayOfYearField].given {
		month = 1
		day = f[dayOfYearField].value
	}
	wall := time.Date(year, time.Month(month), day, hour, f[minuteField].value, f[secondField].value, f[nanosField].value, time.UTC)
	isDate := wall.Year() == year && f[monthField].allows(int(wall.Month())) && f[dayField].allows(wall.Day())
	agrees := !f[hourField].given || f[afternoonField].allows(hour/12) && f[hourOfHalfField].allows(hour%12)
	return wall, isDate && agrees
}
